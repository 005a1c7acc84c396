# L2-SP, for few images: weight decay towards the pretrained weights.
# Trial 0 takes each `default`. docs/methods.md explains the method, and docs/config.md every key.

model:
  name: resnet18.tv_in1k

train:
  epochs: 30
  batch_size: 16
  lr: 1e-4

methods:
  l2sp:
    weight: {loguniform: [0.001, 1], default: 0.1} # on the backbone's squared distance
    head_weight: 0.01
