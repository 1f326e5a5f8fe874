# @package _global_
# Adapt a pretrained ResNet-18 to your own images: experiment=finetune dataset=folder dataset.root=PATH
defaults:
  - override /transform: imagenet
  - override /model: timm
  - override /optimizer: adamw
  - override /scheduler: cosine

model:
  pretrained: true
loader:
  batch_size: 16
optimizer:
  lr: 0.001
scheduler:
  warmup_fraction: 0.1
train:
  epochs: 8
  log_every: 10
