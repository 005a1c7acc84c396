# RegSL's Table 6a: the mean AUROC of ResNet-18 over the 14 findings of ChestX-ray14, split by patient.
#   raytune-reg compare --experiment regsl_table6a --data ChestX-ray14/Data_Entry_2017.csv

spaces:
  Fine-tuning: {space: finetune, set: {train.lr: 1e-4, train.weight_decay: 0}}
  L2 norm: {space: finetune, set: {train.lr: 1e-4, train.weight_decay: {loguniform: [1e-5, 1e-1]}}}
  LS: label_smoothing
  L2-SP: l2sp
  L2-PGM: pgm
  RegSL: {space: regsl, set: {methods.self_labeling: null}} # the layer-wise constraint
set:
  model.name: resnet18.tv_in1k
  model.image_size: 224
  # The appendix gives no split. This is 70%, 10% and 20% of the images.
  data.test_fraction: 0.2
  data.val_fraction: 0.125
  train.metric: auroc
  train.augment.flip: false # a mirrored chest has its heart on the wrong side
  search.trials: 20
  search.prune: false # the paper runs every trial to its end
  search.select_by: labels # and picks by the validation labels as they are
seeds: 3
