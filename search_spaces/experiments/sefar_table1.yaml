# SEFAR's Table 1: five ways to fine-tune, each with and without SEFAR.
# The paper's data: EuroSAT, ISIC, CropDisease, ChestX and CIFAR-10.
#   raytune-reg compare --experiment sefar_table1 --data FOLDER

spaces:
  Fine-tuning: finetune
  Fine-tuning + SEFAR: {space: finetune, set: {methods.sefar: true}}
  Linear probing: linear_probe
  Linear probing + SEFAR: {space: linear_probe, set: {methods.sefar: true}}
  L2-SP: l2sp
  L2-SP + SEFAR: {space: l2sp, set: {methods.sefar: true}}
  DELTA: delta
  DELTA + SEFAR: {space: delta, set: {methods.sefar: true}}
  Surgical: surgical
  Surgical + SEFAR: {space: surgical, set: {methods.sefar: true}}

# The paper's protocol: 80% of the images are the test split, and 200 of the others train in one batch.
set:
  model.name: resnet18.tv_in1k
  model.image_size: 224
  data.test_fraction: 0.8
  data.val_fraction: 0
  data.train_size: 200
  train.epochs: 500
  train.batch_size: 200
  train.lr: 1e-3
  train.weight_decay: 0
  train.schedule: constant
  train.patience: null
  train.augment: {crop: false, flip: false}
  search.trials: 1 # each space's default config
seeds: 10
