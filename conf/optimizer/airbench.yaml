# Muon and SGD as in airbench's record (K. Jordan), for model=airbench and batches of 2,000.
# The record sums the loss over the batch and divides its logits by 256. These rates take the same steps with a mean loss,
# and with that division inside the head's weights. Each weight_decay is 0.004 divided by the rate.
_target_: trainer.optim.muon.Muon
lr: 0.24
momentum: 0.6
nesterov: true
iterations: 3
rescale: true
weight_decay: 0.0
groups:
  biases: &biases
    select: vectors
    _target_: trainer.optim.optimizers.sgd
    lr: 106.0              # 0.053 × 2000
    momentum: 0.85
    nesterov: true
    weight_decay: 3.7736e-5
  whitening:
    <<: *biases
    select: whitening.bias
    until: 0.375           # 3 of the 8 epochs
  head:
    <<: *biases
    select: head
    lr: 0.020447           # 0.67 × 2000 / 256²
    weight_decay: 0.19563
