# The whole photo, mirrored half of the time.
defaults:
  - whole
  - _self_

train:
  flip:
    _target_: torchvision.transforms.v2.RandomHorizontalFlip
    p: 0.5
