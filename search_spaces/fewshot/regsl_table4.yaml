# RegSL's Table 4: 600 episodes from the meta-test classes of miniImageNet, with settings searched on its val classes.
#   raytune-reg fewshot --protocol regsl_table4 --data miniImageNet/     (which holds train/, val/ and test/)
#
# The paper's backbone is a ResNet-12 pretrained on the meta-training classes. Register yours with timm, and run:
#   raytune-reg --import resnet12.py fewshot --model resnet12 --image-size 84 --set model.weights=resnet12.pth ...
# `--trials 1` runs each space's default config, with no search.

spaces:
  Fine-tuning: {space: finetune, set: {train.weight_decay: 0}}
  L2 norm: {space: finetune, set: {train.weight_decay: {loguniform: [1e-5, 1e-1]}}}
  LS: label_smoothing
  L2-SP: l2sp
  L2-PGM: pgm
  RegSL: {space: regsl, set: {methods.self_labeling: null}}
ways: 5
shots: [1, 5]
episodes: 600
set:
  model.name: resnet18.tv_in1k
  model.image_size: 84
  train.optimizer: adam
  train.lr: 5e-5
  train.epochs: 25
  train.schedule: constant
  search.trials: 20
