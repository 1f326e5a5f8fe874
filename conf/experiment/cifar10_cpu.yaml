# @package _global_
# The most CIFAR-10 accuracy for about a minute of a laptop's CPU.
defaults:
  - override /transform: flip
  - override /optimizer: muon_short
  - override /scheduler: linear
  - override /loss: lightly_smoothed
  - override /model: mirrornet
  - override /dataset: cifar10

tta: flip_shift
dataset:
  val_fraction: 0          # the last epoch is always the best; give it a share before you tune anything
model:
  widths: [64, 160]
scheduler:
  warmup_fraction: 0.0
train:
  epochs: ${if_cpu_has_bf16:7,4} # either takes about the same time
