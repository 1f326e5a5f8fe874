# No augmentation. Pixels go from 0..255 to -1..1, whatever the number of channels.
train: {}
eval: {}
normalize:
  mean: 0.5
  std: 0.5
