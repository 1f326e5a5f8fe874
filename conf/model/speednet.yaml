# A whitening layer and blocks that start as the identity: quick to learn on small images.
defaults:
  - /_shared/built_in_model
  - _self_
  - override /optimizer@_global_.optimizer: muon
  - override /scheduler@_global_.scheduler: linear
  - override /loss@_global_.loss: smoothed

_target_: trainer.models.speednet.SpeedNet
widths: [48, 96]       # one block for each; every block halves the image
depth: 2               # convolutions in a block
patch: 2               # the side of the whitening layer's patches
stride: 2              # and the distance between them
whitening_bias: false  # without it, no gradient has to reach the first layer
whitening_components: null # keep only this many, the strongest
whitening_floor: 5.0e-4 # added to each eigenvalue; more plays down fine detail
halving_kernel: 3      # of the convolution before each pooling: 3, or 2 without padding
mirrored: false        # train half of the filters, and use their mirror images as the rest
activation: silu       # relu, gelu or silu
pool: quadrants        # what the head sees: the mean of each quadrant, or the max of the whole
keep_edges: true       # halving an odd side rounds up
identity_init: true
norm_momentum: 0.4     # of BatchNorm
norm_eps: 1.0e-5
