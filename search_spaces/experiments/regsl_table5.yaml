# RegSL's Table 5: ten methods under independent noise. The paper's data: CUB-200-2011 and Flowers-102.
#   raytune-reg compare --experiment regsl_table5 --data FOLDER

spaces:
  Fine-tuning: {space: finetune, set: {train.lr: 1e-4, train.weight_decay: 0}}
  LS: label_smoothing
  L2-PGM: pgm
  GCE: gce
  SCE: sce
  DAC: dac
  APL: apl
  SAT: sat
  ELR: {space: elr, set: {methods.elr.weight: {choice: [0.05, 0.3, 0.5, 0.7]}}}
  RegSL: regsl
noise: [0.2, 0.4, 0.6, 0.8]
set:
  model.name: resnet18.tv_in1k
  model.image_size: 224
  data.val_fraction: 0.1 # where there is no val/
  search.trials: 20
  search.prune: false # the paper runs every trial to its end
  search.select_by: labels # and picks by the validation labels as they are
seeds: 3
