# Ten shapes among clutter and noise, 32×32 colour. Generated at start-up, so it needs no network.
defaults:
  - override /transform@_global_.transform: cifar
  - override /model@_global_.model: convnet_small

name: shapes
_target_: trainer.datasets.builtin.shapes.load_shapes
train_size: 14000
test_size: 2000
val_fraction: 0.1        # share of the training images held out for validation; 0 for none
split_seed: 0            # which ones
stable_split: false      # choose them by position, as these images never change
group_duplicates: false  # a benchmark is used as it was published
group_pattern: null
overlap: keep
root: data               # unused here; every dataset accepts root and download
download: true
