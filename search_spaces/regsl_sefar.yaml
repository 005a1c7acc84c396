# RegSL and SEFAR together, for few images with labels that are partly wrong.
# regsl.yaml and sefar.yaml explain the keys; docs/config.md lists them all.

model:
  name: resnet18.tv_in1k

train:
  epochs: 30
  batch_size: 16
  lr: 1e-4

methods:
  constraint:
    radius: {loguniform: [0.05, 10], default: 8}
    growth: {uniform: [1, 5], default: 1}

  self_labeling:
    reweight_epoch: {choice: [3, 5, 8, 10, 13], default: 5}
    temperature: {choice: [1, 1.5, 2, 3], default: 2}
    correct_epoch: {choice: [5, 8, 10, 13, 15], default: 10}

  # SEFAR's second head learns from the corrected labels and weights.
  # A choice between blocks: the three keys exist only in the trials that take the first option.
  sefar:
    choice:
      - sparsity: {uniform: [0.1, 0.7], default: 0.3}
        temperature: {loguniform: [0.5, 10], default: 1}
        weight: {loguniform: [0.1, 10], default: 1}
      - null # RegSL alone

search:
  trials: 30
