task: train
run: null
input: null
output: null
overwrite: false
weights: best
split: auto
output_dir: null
working_dir: .
seed: 0
tta: none
train:
  epochs: 2
  max_steps: null
  accumulate: 1
  clip_norm: null
  clip_norm_type: 2
  precision: fp32
  channels_last: auto
  compile: false
  threads: auto
  deterministic: false
  monitor: accuracy
  patience: null
  ema_decay: null
  checkpoint_every: null
  log_every: 50
  profile: false
  init_from: null
doctor:
  budget_seconds: 60
sweep:
  objective: monitor
transform:
  train: {}
  eval: {}
  normalize: null
optimizer:
  _target_: trainer.optim.optimizers.sgd
  lr: 0.022857943853865047
  momentum: 0.9
  nesterov: true
  weight_decay: 0.0005
  groups: {}
scheduler:
  _target_: trainer.optim.schedules.cosine
  warmup_fraction: 0.05
  warmup_steps: null
  final_factor: 0.0
loss:
  _target_: trainer.models.losses.cross_entropy
  label_smoothing: 0.0
  class_weights: null
model:
  _target_: trainer.models.mlp.MLP
  hidden:
  - 4
  dropout: 0.0
loader:
  path: auto
  batch_size: 10
  num_workers: auto
  shuffle: true
  drop_last: false
  balanced: false
  pin_memory: true
  prefetch_factor: 2
  persistent_workers: true
  start_method: null
  resident: auto
strategy:
  name: cpu
  devices: auto
  sync_batchnorm: false
  find_unused_parameters: false
  timeout_minutes: 30
dataset:
  name: arrays
  _target_: trainer.datasets.arrays.load_arrays
  file: images.npz
  labels_file: null
  layout: auto
  classes: null
  val_fraction: 0.25
  split_seed: 0
  root: null
  download: true
  fold: null
  folds: 5
