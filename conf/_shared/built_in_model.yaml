# @package _global_
# What the built-in models have in common. A model of your own may not suit mixed precision, so it does not get this.
train:
  precision: auto
