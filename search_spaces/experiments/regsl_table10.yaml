# RegSL's Table 10: the Frobenius and MARS norms, with one radius or a radius for each stage.
# The paper's data: as in regsl_clean.
#   raytune-reg compare --experiment regsl_table10 --data FOLDER

spaces:
  PGM (MARS): {space: pgm, set: {methods.pgm.norm: mars}}
  PGM (L2): pgm
  RegSL (MARS): {space: regsl, set: {methods.self_labeling: null, methods.constraint.norm: mars}}
  RegSL (L2): {space: regsl, set: {methods.self_labeling: null}}
set:
  model.name: resnet101.tv_in1k
  model.image_size: 224
  data.val_fraction: 0.1 # where there is no val/
  search.trials: 20
  search.prune: false # the paper runs every trial to its end
  search.select_by: labels # and picks by the validation labels as they are
seeds: 3
