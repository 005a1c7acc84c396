# Active-passive loss, for wrong labels: the grid of RegSL's appendix.
# Trial 0 takes each `default`. docs/methods.md explains the method, and docs/config.md every key.

model:
  name: resnet18.tv_in1k

train:
  epochs: 30
  batch_size: 16
  lr: 1e-4

methods:
  apl:
    active_weight: {choice: [1, 10, 100], default: 1} # on normalized cross-entropy
    passive_weight: {choice: [0.1, 1, 10], default: 1} # on reverse cross-entropy
