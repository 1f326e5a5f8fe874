# A Hugging Face image data set that is on disk: train-*.parquet, beside validation-* and test-* if it has them.
defaults:
  - override /transform@_global_.transform: photos
  - override /model@_global_.model: convnet

name: parquet
_target_: trainer.datasets.sources.parquet.load_parquet
root: ???                # the folder, or one file
merge_configs: false     # true reads files that look like several data sets, such as en-train-* and fr-train-*, as one
image_column: auto
label_column: auto       # or a list of columns, one for each label or target
check_labels: true       # refuse measurements and lists of tags; false takes every label as a class
split_column: auto       # the column that says train, val or test for each row; null ignores it
split_values: null       # what its values mean, such as {0:train,1:test,2:null}; null in it leaves those rows out
class_names: null        # names for numbered classes: a list from 0, a mapping, or a file beside the data
channels: 3              # 3 for colour, 1 for grey, or the number of bands to read
value_range: auto        # the stored values that are black and white, such as [0,4095]; auto fits them; null: as a viewer shows
colour_profiles: true    # convert photos with a colour profile to sRGB, as a viewer does
decode_size: auto        # decode camera photos only to about this shorter side; auto: what the transform can use; null: whole
cache: auto              # keep the decoded images: true, false, auto (if there is room) or large (only big files; auto under experiment=photos)
cache_limit_gb: 20       # for everything in the cache; the least recently used go first
downscale: null          # shrink larger images to this shorter side, such as 256
val_fraction: 0.1        # share of the training images held out when there is no validation split; 0 for none
split_seed: 0            # which ones
stable_split: true       # choose them by content, so that adding images does not reshuffle them
group_duplicates: auto   # keep copies on one side of every split; true also compares every pair, which is slow
group_pattern: auto      # a regular expression that finds each image's subject in its path; auto searches, null does not
group_column: auto       # the column that names each image's subject; auto searches, null does not
overlap: drop            # images whose copy or subject is in a later split (train, val, test): drop or keep
download: true           # false forbids fetching pretrained weights
