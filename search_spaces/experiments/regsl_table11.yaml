# RegSL's Table 11: each part removed in turn. The paper's data: MIT Indoor.
#   raytune-reg compare --experiment regsl_table11 --data FOLDER

spaces:
  RegSL: regsl
  No regularization: {space: regsl, set: {methods.constraint: null}}
  No label correction: {space: regsl, set: {methods.self_labeling.correct_epoch: null}}
  No label removal:
    space: regsl
    set: {methods.self_labeling.reweight_epoch: null, methods.self_labeling.temperature: 1}
  No self-labeling: {space: regsl, set: {methods.self_labeling: null}}
noise: [0.2, 0.4, 0.6, 0.8, "correlated:0.2518"]
set:
  model.name: resnet18.tv_in1k
  model.image_size: 224
  data.val_fraction: 0.1 # where there is no val/
  search.trials: 20
  search.prune: false # the paper runs every trial to its end
  search.select_by: labels # and picks by the validation labels as they are
seeds: 3
