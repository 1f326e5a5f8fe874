# The whole photo, mirrored half of the time.
defaults:
  - photos
  - _self_

train:
  flip:
    _target_: torchvision.transforms.v2.RandomHorizontalFlip
    p: 0.5
