# @package _global_
# speednet for photos, which mean the same in a mirror: its filters come in left-right pairs.
defaults:
  - speednet@model
  - _self_
  - override /optimizer: muon_short
  - override /loss: lightly_smoothed

model:
  widths: [64, 128]
  patch: 3
  whitening_components: 16
  whitening_floor: 0.02
  halving_kernel: 2
  mirrored: true
  activation: relu
  norm_momentum: 0.15
loader:
  batch_size: 384
train:
  epochs: 5
  split_batch: true
  progressive_resize: [0.63, 0.875, 1]
