# WebDataset tar files or Parquet files, streamed from where they are: train-*, beside val-* and test-* if it has them.
defaults:
  - override /transform@_global_.transform: photos
  - override /model@_global_.model: convnet

name: shards
_target_: trainer.datasets.sources.shards.load.load_shards
root: ???                # a folder, a file or a pattern such as train-{0000..0099}.tar; a path or a URL such as s3://
merge_configs: false     # true reads files that look like several data sets, such as en-train-* and fr-train-*, as one
image_column: auto       # in a tar file, what follows the first dot of a name, such as jpg
label_column: auto       # likewise, or a field of the .json; or a list, one for each label or target
check_labels: true       # refuse measurements and lists of tags; false takes every label as a class
split_column: auto       # the column or field that says train, val or test for each row; null ignores it
split_values: null       # what its values mean, such as {0:train,1:test,2:null}; null in it leaves those rows out
class_names: null        # names for numbered classes: a list from 0, a mapping, or a file beside the data
channels: 3              # 3 for colour, 1 for grey, or the number of bands to read
value_range: auto        # the stored values that are black and white, such as [0,4095]; auto fits them; null: as a viewer shows
colour_profiles: true    # convert photos with a colour profile to sRGB, as a viewer does
decode_size: auto        # decode camera photos only to about this shorter side; auto: what the transform can use; null: whole
shuffle_mb: 256          # how much data is mixed at a time, by all ranks together; more for shards sorted by class
cache: auto              # keep what is fetched from a URL on disk: true, false, or auto for when a whole split fits
cache_limit_gb: 20       # for everything in the cache; the least recently used go first
downscale: null          # shrink larger images to this shorter side, such as 256
timeout: 120             # seconds for which a failed request is tried again
val_fraction: 0.1        # share of the training images held out when there is no validation split; 0 for none
split_seed: 0            # which ones
stable_split: true       # choose them by content, so that adding shards does not reshuffle them
group_duplicates: auto   # keep copies on one side of every split; true also compares every pair, which is slow
group_pattern: auto      # a regular expression that finds each image's subject in its path; auto searches, null does not
group_column: auto       # the column that names each image's subject; auto searches, null does not
overlap: drop            # images whose copy or subject is in a later split (train, val, test): drop or keep
download: true           # false forbids fetching pretrained weights
