# Plain fine-tuning, the baseline. With `--trials 1` it is RegSL's recipe with no regularizer.
#
# Copy this file and edit it. Any value may be a distribution:
#   {uniform: [low, high]}   {loguniform: [low, high]}   {int: [low, high]}   {choice: [a, b, c]}
# Trial 0 takes each `default`. docs/config.md lists every key.

model:
  name: resnet18.tv_in1k

train:
  epochs: 30 # the epoch with the best validation accuracy is the one exported
  patience: 10 # stop after that many epochs with no gain; null: never
  batch_size: 16
  lr: {loguniform: [1e-5, 1e-3], default: 1e-4}
  weight_decay: {choice: [0, 1e-5, 1e-4, 1e-3, 1e-2], default: 0}
  augment:
    crop: true
    flip: true # false where left and right differ, as in X-rays and writing
