# SEFAR's Figure 3: one setting at a time, around sparsity 0.3, temperature 1 and weight 1, on a linear probe.
# The paper's data: EuroSAT.
#   raytune-reg compare --experiment sefar_figure3 --data FOLDER

spaces:
  No SEFAR: linear_probe
  Sparsity 0.1: {space: linear_probe, set: {methods.sefar.sparsity: 0.1}}
  Sparsity 0.2: {space: linear_probe, set: {methods.sefar.sparsity: 0.2}}
  Sparsity 0.3: {space: linear_probe, set: {methods.sefar.sparsity: 0.3}}
  Sparsity 0.4: {space: linear_probe, set: {methods.sefar.sparsity: 0.4}}
  Sparsity 0.5: {space: linear_probe, set: {methods.sefar.sparsity: 0.5}}
  Sparsity 0.6: {space: linear_probe, set: {methods.sefar.sparsity: 0.6}}
  Sparsity 0.7: {space: linear_probe, set: {methods.sefar.sparsity: 0.7}}
  Temperature 0.5: {space: linear_probe, set: {methods.sefar.temperature: 0.5}}
  Temperature 2: {space: linear_probe, set: {methods.sefar.temperature: 2}}
  Temperature 5: {space: linear_probe, set: {methods.sefar.temperature: 5}}
  Temperature 10: {space: linear_probe, set: {methods.sefar.temperature: 10}}
  Weight 0.1: {space: linear_probe, set: {methods.sefar.weight: 0.1}}
  Weight 0.5: {space: linear_probe, set: {methods.sefar.weight: 0.5}}
  Weight 2: {space: linear_probe, set: {methods.sefar.weight: 2}}
  Weight 5: {space: linear_probe, set: {methods.sefar.weight: 5}}
  Weight 10: {space: linear_probe, set: {methods.sefar.weight: 10}}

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
