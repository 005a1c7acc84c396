# Linear probing: train the new head on frozen features.
# Trial 0 takes each `default`. docs/methods.md explains the method, and docs/config.md every key.

model:
  name: resnet18.tv_in1k

train:
  epochs: 30
  batch_size: 16
  lr: {loguniform: [1e-4, 1e-2], default: 1e-3}
  weight_decay: {loguniform: [1e-5, 1e-1], default: 1e-3}

methods:
  linear_probe: {}
