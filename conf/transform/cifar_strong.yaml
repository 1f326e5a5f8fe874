# cifar with erasing and mixing, for long runs. Every step is batched.
defaults:
  - cifar
  - _self_

train:
  erase:
    _target_: torchvision.transforms.v2.RandomErasing
    p: 0.25
    scale: [0.02, 0.33]    # the box's share of the area
    ratio: [0.3, 3.3]
    value: 0               # after normalization, so the mean colour
  # Each batch gets one of these two.
  mixup:
    _target_: torchvision.transforms.v2.MixUp
    alpha: 0.2
  cutmix:
    _target_: torchvision.transforms.v2.CutMix
    alpha: 1.0
