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
metrics: {}
callbacks: {}
logger: null
train:
  epochs: 3
  max_steps: null
  time_limit: null
  progressive_resize: null
  accumulate: 1
  clip_norm: null
  clip_norm_type: 2
  precision: fp32
  channels_last: auto
  compile: false
  threads: 1
  deterministic: false
  monitor: mean_average_precision
  patience: null
  ema_decay: null
  checkpoint_every: null
  log_every: 50
  profile: false
  init_from: null
  cache_features: true
  head_penalty: null
  calibrate: true
  chosen_precision: null
predict:
  top_k: 1
  probabilities: false
  embeddings: false
  unsure_below: null
export:
  preprocess: false
  int8: false
audit:
  backbone: auto
  size: auto
  weights_file: null
  test_labels: false
doctor:
  budget_seconds: 60
sweep:
  objective: monitor
distill:
  teacher: null
  embedding_weight: 8.0
  output_weight: 0.5
  temperature: 4.0
  _target_: trainer.distillation.distill
transform:
  train: {}
  eval: {}
  normalize:
    mean: 0.5
    std: 0.5
  size: null
optimizer:
  _target_: trainer.optim.optimizers.sgd
  lr: 0.03
  momentum: 0.9
  nesterov: true
  weight_decay: 0.0005
  groups: {}
  layer_decay: null
scheduler:
  _target_: trainer.optim.schedules.cosine
  warmup_fraction: 0.05
  warmup_steps: null
  final_factor: 0.0
loss:
  _target_: trainer.models.losses.binary_cross_entropy
  class_weights: null
loader:
  path: auto
  batch_size: 8
  num_workers: auto
  shuffle: true
  drop_last: false
  balanced: false
  views: null
  pin_memory: true
  prefetch_factor: 2
  persistent_workers: true
  start_method: null
  resident: auto
  decode_on_device: false
model:
  _target_: trainer.models.mlp.MLP
  hidden:
  - 3
  dropout: 0.0
strategy:
  name: cpu
  devices: auto
  sync_batchnorm: false
  find_unused_parameters: false
  timeout_minutes: 30
dataset:
  name: csv
  _target_: trainer.datasets.sources.table.load.load_table
  file: tags.csv
  val_file: null
  test_file: null
  root: null
  image_column: auto
  label_column: auto
  split_column: auto
  group_column: auto
  encoding: null
  sheet: null
  similar_labels: refuse
  check_labels: true
  infer_layout: true
  image_shape: null
  channels: 3
  value_range: null
  colour_profiles: true
  decode_size: auto
  skip_unreadable: false
  cache: auto
  cache_limit_gb: 20
  downscale: null
  val_fraction: 0.25
  split_seed: 0
  stable_split: true
  download: true
  fold: null
  folds: 5
  group_duplicates: false
  corrections: null
objective:
  _target_: trainer.objectives.multilabel.Multilabel
  separator: auto
  blank: auto
  minus_one: auto
