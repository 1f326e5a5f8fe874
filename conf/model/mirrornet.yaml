# @package _global_
# speednet for photos, which mean the same in a mirror: its filters come in left-right pairs.
defaults:
  - speednet@model
  - _self_
  - override /optimizer: muon_short

model:
  widths: [64, 128]
  patch: 3
  whitening_components: 16
  whitening_floor: 0.02
  halving_kernel: 2
  mirrored: true
  activation: relu
loader:
  batch_size: 256
train:
  epochs: 6
  split_batch: true
  progressive_resize: [0.75, 0.875, 1]
