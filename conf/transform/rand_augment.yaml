# cifar, then random operations of one strength. It runs image by image.
defaults:
  - cifar
  - _self_

train:
  augment:
    _target_: torchvision.transforms.v2.RandAugment
    num_ops: 2
    magnitude: 9           # below num_magnitude_bins
    num_magnitude_bins: 31
    interpolation: bilinear
    fill: null
