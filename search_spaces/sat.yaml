# Self-adaptive training, for wrong labels: the grid of RegSL's appendix.
# Trial 0 takes each `default`. docs/methods.md explains the method, and docs/config.md every key.

model:
  name: resnet18.tv_in1k

train:
  epochs: 30
  batch_size: 16
  lr: 1e-4

methods:
  sat:
    start_epoch: {choice: [3, 5, 8, 10, 13], default: 3} # from here, labels drift towards the predictions
    momentum: {choice: [0.6, 0.8, 0.9, 0.99], default: 0.8} # the higher, the slower
