# Generalized cross-entropy, for wrong labels: the grid of RegSL's appendix.
# Trial 0 takes each `default`. docs/methods.md explains the method, and docs/config.md every key.

model:
  name: resnet18.tv_in1k

train:
  epochs: 30
  batch_size: 16
  lr: 1e-4

methods:
  gce:
    q: {choice: [0.4, 0.8, 1], default: 0.8} # the higher, the less an unlikely label pulls
    truncate_epoch: {choice: [3, 5, 8, 10, 13], default: 5} # from here, unlikely labels are left out; null: never
    threshold: 0.5
