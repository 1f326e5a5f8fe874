# speednet as in airbench's record (K. Jordan). It wants a GPU.
defaults:
  - speednet
  - _self_

widths: [64, 256, 256]
stride: 1
whitening_bias: true
activation: gelu
pool: max
keep_edges: false
norm_eps: 1.0e-12
