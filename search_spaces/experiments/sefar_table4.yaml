# SEFAR's Table 4: each term of the loss, on two backbones. The paper's data: EuroSAT.
#   raytune-reg compare --experiment sefar_table4 --data FOLDER

spaces:
  ResNet-18, L1:
    space: finetune
    set: {methods.sefar: null}
  ResNet-18, L1 + L2:
    space: finetune
    set: {methods.sefar.weight: 0}
  ResNet-18, L1 + L2 + KL:
    space: finetune
    set: {methods.sefar.divergence: kl}
  ResNet-18, L1 + L2 + MSE:
    space: finetune
    set: {methods.sefar.divergence: mse}
  ViT-S, L1:
    space: finetune
    set: {methods.sefar: null, model.name: vit_small_patch16_224.augreg_in21k_ft_in1k}
  ViT-S, L1 + L2:
    space: finetune
    set: {methods.sefar.weight: 0, model.name: vit_small_patch16_224.augreg_in21k_ft_in1k}
  ViT-S, L1 + L2 + KL:
    space: finetune
    set: {methods.sefar.divergence: kl, model.name: vit_small_patch16_224.augreg_in21k_ft_in1k}
  ViT-S, L1 + L2 + MSE:
    space: finetune
    set: {methods.sefar.divergence: mse, model.name: vit_small_patch16_224.augreg_in21k_ft_in1k}

# The paper's protocol: 80% of the images are the test split, and 200 of the others train in one batch.
set:
  model.name: resnet18.tv_in1k
  model.image_size: 224
  data.test_fraction: 0.8
  data.val_fraction: 0
  data.train_size: 200
  train.epochs: 500
  train.batch_size: 200
  train.lr: 1e-3
  train.weight_decay: 0
  train.schedule: constant
  train.patience: null
  train.augment: {crop: false, flip: false}
  search.trials: 1 # each space's default config
seeds: 10
