# NumPy arrays: an .npz file or a folder of .npy files, with names such as x_train and y_train.
defaults:
  - override /transform@_global_.transform: normalize
  - override /model@_global_.model: convnet

name: arrays
_target_: trainer.datasets.sources.arrays.load_arrays
file: ???
labels_file: null        # the labels, when file is an .npy file of images with a name of your own
layout: auto             # NHWC or NCHW, when the shape does not tell
value_range: auto        # the values that are black and white, such as [0,4095]; auto fits them for uint16; null: by their type
split_column: auto       # the array that says train, val or test for each row; null ignores it
split_values: null       # what its values mean, such as {0:train,1:test,2:null}; null in it leaves those rows out
classes: null            # names for the labels 0, 1, ...
val_fraction: 0.1        # share of the training images held out when there is no validation split; 0 for none
split_seed: 0            # which ones
stable_split: true       # choose them by content, so that adding images does not reshuffle them
group_duplicates: auto   # keep copies on one side of every split; true also compares every pair, which is slow
group_column: auto       # the column that names each image's subject; auto searches, null does not
overlap: drop            # images whose copy or subject is in a later split (train, val, test): drop or keep
root: null               # unused here; every dataset accepts root and download
download: true
