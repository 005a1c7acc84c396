# RegSL's comparison on clean labels, with ResNet-101 (Table 2).
# The paper's data: Aircraft, CUB-200-2011, Caltech-256, Stanford Cars and Dogs, Flowers-102, MIT Indoor.
#   raytune-reg compare --experiment regsl_clean --data FOLDER

spaces:
  Fine-tuning: {space: finetune, set: {train.lr: 1e-4, train.weight_decay: 0}}
  L2 norm: {space: finetune, set: {train.lr: 1e-4, train.weight_decay: {loguniform: [1e-5, 1e-1]}}}
  LS: label_smoothing
  L2-SP: l2sp
  L2-PGM: pgm
  RegSL: {space: regsl, set: {methods.self_labeling: null}}
set:
  model.name: resnet101.tv_in1k
  model.image_size: 224
  data.val_fraction: 0.1 # where there is no val/
  search.trials: 20
  search.prune: false # the paper runs every trial to its end
  search.select_by: labels # and picks by the validation labels as they are
seeds: 3
