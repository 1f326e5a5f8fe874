# @package _global_
# One or more numbers for each image.
defaults:
  - override /loss: huber

objective:
  _target_: trainer.objectives.regression.Regression
  decimal: auto          # point or comma, where a table's numbers, such as 1,234, could be read either way
train:
  monitor: mae
in_place_of:             # options that a dataset or an experiment selects, and those that are taken instead
  transform: {imagenet: photos, photos_crop: photos, cifar: normalize, flip: normalize}
  loss: {smoothed: huber, lightly_smoothed: huber}
