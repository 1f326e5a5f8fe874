# @package _global_
# PyTorch's "Training a Classifier" tutorial. Add loader=stock to load the data its way too.
defaults:
  - override /transform: normalize
  - override /model: lenet
  - override /optimizer: sgd
  - override /scheduler: constant
  - override /dataset: cifar10

dataset:
  val_fraction: 0
loader:
  batch_size: 4
  num_workers: 2
optimizer:
  lr: 0.001
  momentum: 0.9
  nesterov: false
  weight_decay: 0
train:
  epochs: 2
  precision: fp32
  log_every: 500
