# @package _global_
# The baseline that papers compare with: ResNet-18, crops and flips, and 200 epochs of SGD. It wants a GPU.
defaults:
  - override /transform: cifar
  - override /optimizer: sgd
  - override /scheduler: cosine
  - override /model: resnet18
  - override /dataset: cifar10

dataset:
  val_fraction: 0
loader:
  batch_size: 128
optimizer:
  lr: 0.1
  momentum: 0.9
  nesterov: false
  weight_decay: 0.0005
scheduler:
  warmup_fraction: 0.0
train:
  epochs: 200
