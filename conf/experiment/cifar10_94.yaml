# @package _global_
# The published settings of airbench's Muon record (K. Jordan), for one GPU. docs/training.md says what differs.
defaults:
  - override /transform: airbench
  - override /optimizer: airbench
  - override /scheduler: linear
  - override /loss: smoothed
  - override /model: airbench
  - override /strategy: one
  - override /dataset: cifar10

tta: flip_shift
dataset:
  val_fraction: 0
loader:
  batch_size: 2000
  drop_last: true
scheduler:
  warmup_fraction: 0.0
train:
  epochs: 8
  compile: true
