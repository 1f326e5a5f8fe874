# @package _global_
# experiment=baseline. It names the whole recipe, so model=NAME changes the model alone.
defaults:
  - override /transform: cifar
  - override /optimizer: adamw
  - override /scheduler: cosine
  - override /loss: cross_entropy
  - override /model: mine
  - override /dataset: shapes

loader:
  batch_size: 64
train:
  epochs: 3
  precision: fp32
  progressive_resize: null
