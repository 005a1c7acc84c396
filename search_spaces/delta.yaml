# DELTA, for few images: feature maps stay close to the pretrained network's.
# Trial 0 takes each `default`. docs/methods.md explains the method, and docs/config.md every key.

model:
  name: resnet18.tv_in1k

train:
  epochs: 30
  batch_size: 16
  lr: 1e-4

methods:
  delta:
    weight: {loguniform: [0.001, 1], default: 0.01}
    attention: true # hold most firmly the channels that matter for these classes
