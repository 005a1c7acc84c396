# Label smoothing: a mild guard against overconfidence.
# Trial 0 takes each `default`. docs/methods.md explains the method, and docs/config.md every key.

model:
  name: resnet18.tv_in1k

train:
  epochs: 30
  batch_size: 16
  lr: 1e-4

methods:
  label_smoothing:
    amount: {uniform: [0.01, 0.5], default: 0.1} # the share of each target that is spread over all classes
