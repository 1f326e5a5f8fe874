# @package _global_
# The most CIFAR-10 accuracy for a minute or two of a laptop's CPU.
defaults:
  - override /transform: flip
  - override /optimizer: muon
  - override /scheduler: linear
  - override /loss: smoothed
  - override /model: speednet
  - override /dataset: cifar10

dataset:
  val_fraction: 0          # the last epoch is always the best; give it a share before you tune anything
loader:
  batch_size: 192
optimizer:
  lr: 0.1
scheduler:
  warmup_fraction: 0.0
train:
  epochs: 4
