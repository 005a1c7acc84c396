# The deep abstaining classifier, for wrong labels: the grid of RegSL's appendix.
# Trial 0 takes each `default`. docs/methods.md explains the method, and docs/config.md every key.

model:
  name: resnet18.tv_in1k

train:
  epochs: 30
  batch_size: 16
  lr: 1e-4

methods:
  dac:
    warmup_epochs: {choice: [3, 5, 8, 10, 15], default: 5} # after these, the model may decline an image
