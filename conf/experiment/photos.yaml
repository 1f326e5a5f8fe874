# @package _global_
# The most accuracy for the time on your own photos: experiment=photos dataset=folder dataset.root=PATH
# A head is solved on the cached features of DINOv2. train.time_limit, or a GPU, decides what each auto becomes.
defaults:
  - override /transform: photos
  - override /model: timm
  - override /optimizer: adamw
  - override /scheduler: cosine

model:
  name: auto
  pretrained: true
  freeze_backbone: true
  tuned_blocks: auto
  pooled_blocks: auto
  random_features: auto
transform:
  size: auto
export:
  preprocess: true
train:
  head_penalty: auto
  fast_features: true
  epochs: 6              # this and all below matter only when blocks are tuned
  log_every: 10
loader:
  batch_size: 32
optimizer:
  lr: 0.00005
scheduler:
  warmup_fraction: 0.1
