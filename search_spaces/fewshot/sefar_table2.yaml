# SEFAR's Table 2: 5-way 1-shot and 5-shot episodes, with and without SEFAR.
# The paper's data: EuroSAT, ISIC, CropDisease and ChestX.
#   raytune-reg fewshot --protocol sefar_table2 --data FOLDER
#
# The paper's backbone is a ResNet-10 pretrained on miniImageNet. With your own weights for one, add:
#   --model resnet18 --set 'model.args={layers: [1, 1, 1, 1]}' --set model.weights=resnet10.pth

spaces:
  Fine-tuning: finetune
  Fine-tuning + SEFAR: {space: finetune, set: {methods.sefar: true}}
  Linear probing: linear_probe
  Linear probing + SEFAR: {space: linear_probe, set: {methods.sefar: true}}
ways: 5
shots: [1, 5]
episodes: 600
set:
  model.name: resnet18.tv_in1k
  model.image_size: 224
  train.optimizer: sgd
  train.lr: 0.01
  # The paper gives no more. The rest is from the code of its benchmark (Guo et al., 2020).
  train.momentum: 0
  train.epochs: 100
  train.batch_size: 4
  train.schedule: constant
  train.weight_decay: 0
  train.freeze_batch_norm: false
  train.augment: {crop: false, flip: false}
