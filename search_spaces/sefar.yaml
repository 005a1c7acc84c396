# SEFAR, for few images with sound labels: the ranges of the paper's Figure 3.
#
# Copy this file and edit it. Any value may be a distribution:
#   {uniform: [low, high]}   {loguniform: [low, high]}   {int: [low, high]}   {choice: [a, b, c]}
# Trial 0 takes each `default`. The search runs 20 trials or, with --time-budget, as many as fit.
# docs/config.md lists every key.

model:
  name: resnet18.tv_in1k

# The paper trains on 200 images in one batch, for 500 epochs at 1e-3. This recipe is far shorter.
train:
  epochs: 30
  batch_size: 16
  lr: 1e-4

methods:
  # A second head learns from randomly masked features, and teaches the first.
  sefar:
    sparsity: {uniform: [0.1, 0.7], default: 0.3} # the share of features that the mask hides
    temperature: {loguniform: [0.5, 10], default: 1} # softens both heads' predictions
    weight: {loguniform: [0.1, 10], default: 1} # λ: how hard the second head teaches
    divergence: kl # or mse
