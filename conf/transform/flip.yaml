# Every image mirrored in every other epoch, and nothing else: a short run has no time to learn from crops.
defaults:
  - normalize
  - _self_

train:
  flip:
    _target_: trainer.transforms.flips.AlternatingFlip
