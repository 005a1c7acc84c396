# One radius around the pretrained weights for every layer.
# Trial 0 takes each `default`. docs/methods.md explains the method, and docs/config.md every key.

model:
  name: resnet18.tv_in1k

train:
  epochs: 30
  batch_size: 16
  lr: 1e-4

methods:
  pgm:
    radius: {loguniform: [0.05, 10], default: 1}
    norm: frobenius # or mars
