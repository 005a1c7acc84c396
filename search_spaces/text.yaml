# Text: RegSL's three-layer network on frozen sentence embeddings. It needs the `text` extra.
#
# With `--model runs/source` it starts from that run's layers, and the constraint keeps it near them.
# Trial 0 takes each `default`. docs/tasks.md explains text data, and docs/config.md every key.

model:
  name: text_mlp
  # args: {encoder: sentence-transformers/all-MiniLM-L6-v2, width: 256, drop_rate: 0.25}

train:
  epochs: 15
  batch_size: 64
  lr: {loguniform: [3e-4, 3e-3], default: 1e-3}

methods:
  constraint:
    radius: {loguniform: [0.05, 10], default: 8} # D, for the first layer
    growth: {uniform: [1, 5], default: 1} # γ: the second layer's radius is Dγ
  # For wrong labels: RegSL's reweighting and correction, or neither.
  self_labeling:
    choice:
      - null
      - reweight_epoch: {choice: [2, 3, 5]}
        temperature: {choice: [1, 2, 3], default: 2}
        correct_epoch: {choice: [5, 8, 10]}

search:
  trials: 12
  grace_epochs: 3
