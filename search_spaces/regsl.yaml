# RegSL, for labels that are partly wrong: the grid of Li and Zhang (NeurIPS 2021).
#
# Copy this file and edit it. Any value may be a distribution:
#   {uniform: [low, high]}   {loguniform: [low, high]}   {int: [low, high]}   {choice: [a, b, c]}
# Trial 0 takes each `default`. The search runs 20 trials or, with --time-budget, as many as fit.
# docs/config.md lists every key.

model:
  # The learning rate and radii below suit torchvision's weights. Other weights need other values.
  name: resnet18.tv_in1k

train:
  epochs: 30
  batch_size: 16
  lr: 1e-4 # Adam; a tenth of it after each third of the epochs

methods:
  # Keeps each layer within a radius of its pretrained weights. `constraint: null` switches it off.
  constraint:
    radius: {loguniform: [0.05, 10], default: 8} # D, for the first of four stages
    growth: {uniform: [1, 5], default: 1} # γ: each stage's radius over the one before

  self_labeling:
    # From this epoch, images with a high loss count for less. null: never.
    reweight_epoch: {choice: [3, 5, 8, 10, 13], default: 5}
    temperature: {choice: [1, 1.5, 2, 3], default: 2} # the lower, the less they count
    # From this epoch, a prediction surer than the threshold replaces the label. null: never.
    correct_epoch: {choice: [5, 8, 10, 13, 15], default: 10}
    threshold: 0.9
