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
  monitor: accuracy
  patience: null
  ema_decay: 0.5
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
  train:
    flip:
      _target_: trainer.transforms.flips.AlternatingFlip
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
  _target_: trainer.models.losses.cross_entropy
  label_smoothing: 0.0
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
  name: arrays
  _target_: trainer.datasets.sources.arrays.load_arrays
  file: arrays.npz
  labels_file: null
  layout: auto
  classes: null
  val_fraction: 0.25
  split_seed: 0
  stable_split: true
  root: null
  download: true
  fold: null
  folds: 5
  group_duplicates: false
  corrections: null
objective:
  _target_: trainer.objectives.classification.Classification
