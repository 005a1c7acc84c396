# Early-learning regularization, for wrong labels.
# Trial 0 takes each `default`. docs/methods.md explains the method, and docs/config.md every key.

model:
  name: resnet18.tv_in1k

train:
  epochs: 30
  batch_size: 16
  lr: 1e-4

methods:
  elr:
    momentum: {choice: [0.5, 0.7, 0.9, 0.99], default: 0.7} # of each image's running prediction
    weight: {loguniform: [0.05, 10], default: 3} # RegSL's appendix stops at 0.7; ELR's authors use 1 to 7
