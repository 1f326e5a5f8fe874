# speednet at half the cost, which is enough for the MNIST sets.
defaults:
  - speednet
  - _self_

widths: [32, 64]
