# Surgical fine-tuning, for few images: train only part of the network.
# Trial 0 takes each `default`. docs/methods.md explains the method, and docs/config.md every key.

model:
  name: resnet18.tv_in1k

train:
  epochs: 30
  batch_size: 16
  lr: 1e-4

methods:
  surgical:
    block: {choice: [1, 2, 3, 4, auto], default: auto} # one of four stages, or rates set by the gradients
