# RegSL's Table 6b: a vision transformer under independent noise. The paper's data: MIT Indoor.
#   raytune-reg compare --experiment regsl_table6b --data FOLDER

spaces:
  Fine-tuning: {space: finetune, set: {train.lr: 1e-4, train.weight_decay: 0}}
  Regularization: {space: regsl, set: {methods.self_labeling: null}}
  Self-labeling: {space: regsl, set: {methods.constraint: null}}
  RegSL: regsl
noise: [0.4, 0.8]
set:
  model.name: vit_base_patch16_224.orig_in21k
  model.image_size: 224
  data.val_fraction: 0.1 # where there is no val/
  search.trials: 20
  search.prune: false # the paper runs every trial to its end
  search.select_by: labels # and picks by the validation labels as they are
seeds: 3
