# Crops that keep at least half of the photo in view, and a flip.
defaults:
  - imagenet
  - _self_

train:
  crop:
    scale: [0.5, 1.0]
eval:
  resize:
    size: 224
