# @package _global_
# Any number of labels for each image.
defaults:
  - override /loss: binary_cross_entropy

objective:
  _target_: trainer.objectives.multilabel.Multilabel
  separator: auto        # between the labels in a cell; null if a cell holds one name
  blank: auto            # absent, present or unknown: what a blank means in a column of 0 and 1
  minus_one: auto        # likewise for -1
  absent_as_zero: false  # count a label that no scored image has as 0 in the means, as scikit-learn does
train:
  monitor: mean_average_precision
in_place_of:             # options that a dataset or an experiment selects, and those that are taken instead
  transform: {imagenet: photos_flip, photos_crop: photos_flip, cifar: normalize}
  loss: {smoothed: binary_cross_entropy, lightly_smoothed: binary_cross_entropy}
