# muon with the rates that suit model=mirrornet for a few epochs.
defaults:
  - muon
  - _self_

lr: 0.15
groups:
  rest:
    lr: 0.005
  biases:
    select: vectors
    lr: 0.04
