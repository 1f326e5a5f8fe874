# Data that is passed from Python: trainer.fit(config, train=(images, labels)).
defaults:
  - override /transform@_global_.transform: normalize
  - override /model@_global_.model: convnet

name: given
_target_: trainer.datasets.sources.given.ask_for_data
layout: auto             # NHWC or NCHW, when the shape does not tell
value_range: auto        # the values that are black and white, such as [0,4095]; auto fits them for uint16; null: by their type
val_fraction: 0.1        # share of the training images held out when there is no validation split; 0 for none
split_seed: 0            # which ones
stable_split: true       # choose them by content, so that adding images does not reshuffle them
group_duplicates: auto   # keep copies on one side of every split; true also compares every pair, which is slow
group_pattern: auto      # a regular expression that finds each image's subject in its path, if a Dataset lists its files
overlap: drop            # images whose copy or subject is in a later split (train, val, test): drop or keep
root: null               # unused here; every dataset accepts root and download
download: true
