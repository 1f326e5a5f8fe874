# Muon for the convolutions, and another optimizer for the rest.
_target_: trainer.optim.muon.Muon
lr: 0.08
momentum: 0.6
nesterov: true
iterations: 3      # of Newton-Schulz
rescale: true      # give each weight the norm sqrt(outputs) before its update; turn off for pretrained weights
weight_decay: 0.0
groups:
  rest:
    select: [matrices, vectors]
    _target_: trainer.optim.optimizers.adamw
    lr: 0.01
    weight_decay: 0.0
