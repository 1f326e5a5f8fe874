# @package _global_
# The published settings of airbench's Muon record (K. Jordan), for one GPU. docs/recipes.md says what differs.
defaults:
  - override /transform: cifar
  - override /optimizer: muon
  - override /scheduler: linear
  - override /model: speednet
  - override /dataset: cifar10

tta: flip_shift
dataset:
  val_fraction: 0
transform:
  train:
    crop:
      padding: 2
      padding_mode: reflect
    flip:
      _target_: trainer.transforms.flips.AlternatingFlip
loader:
  batch_size: 2000
  drop_last: true
model:
  widths: [64, 256, 256]
  depth: 2
  patch: 2
  stride: 1
  whitening_bias: true
  activation: gelu
  pool: max
  norm_momentum: 0.4
  norm_eps: 1.0e-12
loss:
  label_smoothing: 0.2
# The record sums the loss over the batch and divides its logits by 256. These rates take the same steps with a mean
# loss, and with that division inside the head's weights. Each weight_decay is 0.004 divided by the rate.
optimizer:
  lr: 0.24
  momentum: 0.6
  groups:
    rest: null
    biases:
      select: vectors
      _target_: trainer.optim.optimizers.sgd
      lr: 106.0            # 0.053 × 2000
      momentum: 0.85
      nesterov: true
      weight_decay: 3.7736e-5
    whitening:
      select: whitening.bias
      until: 0.375         # 3 of the 8 epochs
      _target_: trainer.optim.optimizers.sgd
      lr: 106.0
      momentum: 0.85
      nesterov: true
      weight_decay: 3.7736e-5
    head:
      select: head
      _target_: trainer.optim.optimizers.sgd
      lr: 0.020447         # 0.67 × 2000 / 256²
      momentum: 0.85
      nesterov: true
      weight_decay: 0.19563
scheduler:
  warmup_fraction: 0.0
strategy:
  devices: 1
train:
  epochs: 8
  precision: bf16
  compile: true
