# CIFAR-100 (Krizhevsky, Nair and Hinton): 50,000 + 10,000 colour images of 32×32, 100 classes.
defaults:
  - override /transform@_global_.transform: cifar
  - override /model@_global_.model: mirrornet

name: cifar100
_target_: trainer.datasets.builtin.cifar.load_cifar100
root: data               # torchvision's downloads here are reused
download: true           # false forbids any network access
val_fraction: 0.1        # share of the training images held out for validation; 0 for none
split_seed: 0            # which ones
stable_split: false      # choose them by position, as these images never change
group_duplicates: false  # a benchmark is used as it was published
group_pattern: null
overlap: keep
timeout: 30              # seconds of silence before a server is given up
sources:                 # tried in order; change a url to use a mirror, or set a source to null
  torchvision:
    url: https://www.cs.toronto.edu/~kriz
    files:
      - name: cifar-100-python.tar.gz
        checksum: md5:eb9058c3a382ffc7106e4002c42a8d85
