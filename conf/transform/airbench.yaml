# cifar with a smaller, mirrored border and the alternating flip, as in airbench's record (K. Jordan).
defaults:
  - cifar
  - _self_

train:
  crop:
    padding: 2
    padding_mode: reflect
  flip:
    _target_: trainer.transforms.flips.AlternatingFlip
