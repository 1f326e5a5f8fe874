# A table (CSV, TSV, JSON, JSON Lines or .xlsx) with a row for each image: its file or its pixels, and its label.
defaults:
  - override /transform@_global_.transform: photos
  - override /model@_global_.model: convnet

name: csv
_target_: trainer.datasets.sources.table.load.load_table
file: ???
val_file: null           # further tables, when the splits have one each
test_file: null
root: null               # where the images are, if their paths do not start from the table's folder
image_column: auto       # auto, a name, or a position from 1
label_column: auto       # or a list of columns, one for each class, label or target
split_column: auto       # train, val or test in each row, or a flag such as is_train; null ignores such a column
split_lists: auto        # files such as [test_list.txt] that list held-out images, from the table's folder; null ignores them
split_values: null       # what its cells mean, such as {0:train,1:test,2:null}; null in it leaves those rows out
group_column: auto       # rows with the same value are held out together; null ignores such a column
encoding: null           # such as gbk or cp1252; needed if the labels are not ASCII and the table is not Unicode
sheet: null              # of a workbook; null takes the one that lists images
similar_labels: refuse   # labels that differ in case or spacing: refuse, merge or keep; keep accepts likely slips too
check_labels: true       # stop at placeholders, row numbers, measurements and tags; false takes labels as they are
missing_labels: []       # values that stand for no label, such as [NA,-9999]
strict_reading: true     # stop where data could be read in two ways; false guesses, as it does for runs of earlier releases
infer_layout: true       # search subfolders, pass over comments, group by a subject column, and check the labels
image_shape: null        # for a table of pixels that are not a grey square: [H,W], [H,W,3] or [3,H,W]
channels: 3              # of image files: 3 for colour, 1 for grey, or the number of bands to read
value_range: auto        # the stored values that are black and white, such as [0,4095]; auto fits them; null: as a viewer shows
colour_profiles: true    # convert photos with a colour profile to sRGB, as a viewer does
decode_size: auto        # decode camera photos only to about this shorter side; auto: what the transform can use; null: whole
skip_unreadable: false   # leave out files that are missing or cannot be decoded, and count them
cache: auto              # keep the decoded images: true, false, auto (if there is room) or large (only big files; auto under experiment=photos)
cache_limit_gb: 20       # for everything in the cache; the least recently used go first
downscale: null          # shrink larger images to this shorter side, such as 256
val_fraction: 0.1        # share of the training images held out when there are no val rows; 0 for none
split_seed: 0            # which ones
stable_split: true       # choose them by content, so that adding images does not reshuffle them
group_duplicates: auto   # keep copies on one side of every split; true also compares every pair, which is slow
group_pattern: auto      # a regular expression that finds each image's subject in its path; auto searches, null does not
overlap: drop            # images whose copy or subject is in a later split (train, val, test): drop or keep
download: true           # false forbids fetching pretrained weights
