# RegSL's Table 7: a three-layer network, trained on SST, is fine-tuned on another set of sentences.
# The paper's data: MR, CR, MPQA, SUBJ and TREC, each a text,label table.
#   raytune-reg tune --space text --data sst.csv --out runs/sst
#   raytune-reg compare --experiment regsl_table7 --model runs/sst --data trec.csv

spaces:
  Fine-tuning: {space: text, set: {methods: {}}}
  L2-PGM: {space: text, set: {methods: {pgm: {radius: {loguniform: [0.05, 10], default: 2}}}}}
  RegSL:
    space: text
    set:
      methods.constraint.radius: {loguniform: [0.05, 10], default: 2}
      methods.self_labeling:
        reweight_epoch: {choice: [3, 5, 8, 10, 13], default: 3}
        temperature: {choice: [1, 1.5, 2, 3], default: 2}
        correct_epoch: {choice: [5, 8, 10, 13, 15], default: 5}
noise: [0, 0.4]
set:
  data.val_fraction: 0.1
  train.lr: 1e-3 # the paper gives no recipe for text
  search.trials: 20
  search.prune: false # the paper runs every trial to its end
  search.select_by: labels # and picks by the validation labels as they are
seeds: 5
