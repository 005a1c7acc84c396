# SEFAR's Table 3: which head predicts. The paper's data: EuroSAT.
#   raytune-reg compare --experiment sefar_table3 --data FOLDER

spaces:
  Fine-tuning: finetune
  Fine-tuning, W1: {space: finetune, set: {methods.sefar.predict_with: first}}
  Fine-tuning, W2 masked: {space: finetune, set: {methods.sefar.predict_with: masked_second}}
  Fine-tuning, W2: {space: finetune, set: {methods.sefar.predict_with: second}}
  Linear probing: linear_probe
  Linear probing, W1: {space: linear_probe, set: {methods.sefar.predict_with: first}}
  Linear probing, W2 masked: {space: linear_probe, set: {methods.sefar.predict_with: masked_second}}
  Linear probing, W2: {space: linear_probe, set: {methods.sefar.predict_with: second}}
  L2-SP: l2sp
  L2-SP, W1: {space: l2sp, set: {methods.sefar.predict_with: first}}
  L2-SP, W2 masked: {space: l2sp, set: {methods.sefar.predict_with: masked_second}}
  L2-SP, W2: {space: l2sp, set: {methods.sefar.predict_with: second}}
  DELTA: delta
  DELTA, W1: {space: delta, set: {methods.sefar.predict_with: first}}
  DELTA, W2 masked: {space: delta, set: {methods.sefar.predict_with: masked_second}}
  DELTA, W2: {space: delta, set: {methods.sefar.predict_with: second}}
  Surgical: surgical
  Surgical, W1: {space: surgical, set: {methods.sefar.predict_with: first}}
  Surgical, W2 masked: {space: surgical, set: {methods.sefar.predict_with: masked_second}}
  Surgical, W2: {space: surgical, set: {methods.sefar.predict_with: second}}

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
