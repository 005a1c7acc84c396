# Symmetric cross-entropy, for wrong labels: the grid of RegSL's appendix.
# Trial 0 takes each `default`. docs/methods.md explains the method, and docs/config.md every key.

model:
  name: resnet18.tv_in1k

train:
  epochs: 30
  batch_size: 16
  lr: 1e-4

methods:
  sce:
    forward_weight: {choice: [0.01, 0.1, 0.5, 1], default: 0.1} # on ordinary cross-entropy
    log_zero: {choice: [-2, -4, -6, -8], default: -4} # the lower, the more the robust reverse term counts
