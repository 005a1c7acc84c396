# The search behind RegSL's Table 3: 20 trials on the self-labeling keys, then 20 on the constraint's,
# beside one joint search of 40. The paper's data: MIT Indoor.
#   raytune-reg compare --experiment regsl_two_stage --data FOLDER

spaces:
  Fine-tuning: {space: finetune, set: {train.lr: 1e-4, train.weight_decay: 0}}
  RegSL, two stages: {space: regsl, set: {search.stages: [methods.self_labeling, methods.constraint]}}
  RegSL, joint: regsl
noise: [0.2, 0.4, 0.6, 0.8, "correlated:0.2518"]
set:
  model.name: resnet18.tv_in1k
  model.image_size: 224
  data.val_fraction: 0.1 # where there is no val/
  search.trials: 40
  search.prune: false # the paper runs every trial to its end
  search.select_by: labels # and picks by the validation labels as they are
seeds: 3
