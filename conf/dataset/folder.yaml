# Your own images, in a folder for each class: root/cats/1.jpg, or root/train/cats/1.jpg beside val and test.
defaults:
  - override /transform@_global_.transform: photos
  - override /model@_global_.model: convnet

name: folder
_target_: trainer.datasets.sources.folder.load_folder
root: ???                # the folder that holds the classes or the splits
infer_layout: true       # recognize splits, wrappers, parts and masks; false takes the folders as they are
label_pattern: null      # a regular expression whose one group finds the label in a file's name, or in its path
split_lists: auto        # files such as [meta/test.txt] that list held-out images, from root; null ignores them
split_values: null       # what the values in such a list mean, such as {1:train,0:test}
class_names: null        # names for numbered classes: a list from 0, a mapping, or a file beside the data
channels: 3              # 3 for colour, 1 for grey, or the number of bands to read
value_range: auto        # the stored values that are black and white, such as [0,4095]; auto fits them; null: as a viewer shows
colour_profiles: true    # convert photos with a colour profile to sRGB, as a viewer does
decode_size: auto        # decode camera photos only to about this shorter side; auto: what the transform can use; null: whole
skip_unreadable: false   # leave out files that cannot be decoded, and count them
cache: auto              # keep the decoded images: true, false, auto (if there is room) or large (only big files; auto under experiment=photos)
cache_limit_gb: 20       # for everything in the cache; the least recently used go first
downscale: null          # shrink larger images to this shorter side, such as 256
val_fraction: 0.1        # share of the training images held out when there is no val folder; 0 for none
split_seed: 0            # which ones
stable_split: true       # choose them by content, so that adding images does not reshuffle them
group_duplicates: auto   # keep copies on one side of every split; true also compares every pair, which is slow
group_pattern: auto      # a regular expression that finds each image's subject in its path; auto searches, null does not
overlap: drop            # images whose copy or subject is in a later split (train, val, test): drop or keep
corrections: null        # a table of images to relabel or leave out, as task=audit writes it
download: true           # false forbids fetching pretrained weights
