# @package _global_
# A MobileNet that learns from a larger model: experiment=distill dataset=folder dataset.root=PATH distill.teacher=RUN
# Without a teacher it learns from the labels alone.
defaults:
  - override /transform: photos_crop  # the teacher was asked about the whole image
  - override /model: timm
  - override /loss: lightly_smoothed
  - override /optimizer: adamw
  - override /scheduler: cosine

model:
  name: mobilenetv3_small_100.lamb_in1k
  pretrained: true
  zero_head: true          # timm's is large for few classes, and its first gradients spoil the pretrained layers
transform:
  size: 112
loader:
  batch_size: 32
optimizer:
  lr: 0.001
  layer_decay: 0.8
scheduler:
  warmup_fraction: 0.1
distill:
  output_weight: 0.0       # a solved head is all but sure of its own training images, and its doubts did not help
train:
  epochs: 12
  precision: fp32          # depthwise convolutions are slower in bf16 on a CPU
  log_every: 10
