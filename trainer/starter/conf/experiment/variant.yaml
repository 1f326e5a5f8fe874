# @package _global_
# experiment=variant: the baseline with one change. Copy this file for each idea.
defaults: [baseline, _self_]

model:
  pooling: max
