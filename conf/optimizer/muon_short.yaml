# muon with the rates that suit model=mirrornet for a few epochs.
defaults:
  - muon
  - _self_

lr: 0.12
groups:
  rest:
    lr: 0.003
  biases:
    select: vectors
    lr: 0.04
