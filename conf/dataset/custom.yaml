# Your own map-style Dataset: dataset._target_=my_file.MyDataset. Add its arguments with +dataset.NAME=VALUE.
defaults:
  - override /transform@_global_.transform: normalize
  - override /model@_global_.model: convnet

name: custom
_target_: ???
root: data               # root and download are passed if it accepts them; null passes nothing
download: true
args: null               # the arguments whose names are also keys of trainer's, such as {fraction:0.5}
val_args: null           # the arguments that differ for a validation split, such as {split:val}
test_args: null          # likewise; a class that accepts train gets train=false for its test split
layout: auto             # NHWC or NCHW, when an item's shape does not tell
value_range: auto        # the values that are black and white, such as [0,4095]; auto fits them for uint16; null: by their type
preload: false           # read every item once into memory: much faster, but random items stop varying
val_fraction: 0.1        # share of the training images held out when there is no validation split; 0 for none
split_seed: 0            # which ones
stable_split: true       # choose them by content, so that adding images does not reshuffle them
group_duplicates: auto   # keep copies on one side of every split; true also compares every pair, which is slow
group_pattern: auto      # a regular expression that finds each image's subject in its path, if a Dataset lists its files
overlap: drop            # images whose copy or subject is in a later split (train, val, test): drop or keep
