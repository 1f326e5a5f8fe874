task: train
run: null
input: null
output: null
overwrite: false
weights: best
split: auto
output_dir: null
working_dir: .
seed: 1
tta: none
train:
  epochs: 3
  max_steps: null
  accumulate: 1
  clip_norm: null
  clip_norm_type: 2
  precision: fp32
  channels_last: auto
  compile: false
  threads: 1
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
  train:
    crop:
      _target_: torchvision.transforms.v2.RandomResizedCrop
      size: 4
      scale:
      - 0.08
      - 1.0
      ratio:
      - 0.75
      - 1.3333333333333333
      interpolation: bilinear
      antialias: true
    flip:
      _target_: torchvision.transforms.v2.RandomHorizontalFlip
      p: 0.5
  eval:
    resize:
      _target_: torchvision.transforms.v2.Resize
      size: 5
      max_size: null
      interpolation: bilinear
      antialias: true
    crop:
      _target_: torchvision.transforms.v2.CenterCrop
      size: 4
  normalize:
    mean:
    - 0.485
    - 0.456
    - 0.406
    std:
    - 0.229
    - 0.224
    - 0.225
optimizer:
  _target_: trainer.optim.optimizers.sgd
  lr: 0.03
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
  - 3
  dropout: 0.0
loader:
  path: auto
  batch_size: 8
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
  name: folder
  _target_: trainer.datasets.folder.load_folder
  root: plain
  channels: 3
  skip_unreadable: false
  cache: auto
  cache_limit_gb: 20
  downscale: null
  val_fraction: 0.25
  split_seed: 0
  download: true
  fold: null
  folds: 5
