# cifar, then one random operation of a random strength. It runs image by image.
defaults:
  - cifar
  - _self_

train:
  augment:
    _target_: torchvision.transforms.v2.TrivialAugmentWide
    num_magnitude_bins: 31
    interpolation: bilinear
    fill: null
