# MNIST (LeCun, Cortes and Burges): 60,000 + 10,000 grey images of 28×28, the 10 digits.
defaults:
  - override /transform@_global_.transform: normalize
  - override /model@_global_.model: speednet_small

name: mnist
_target_: trainer.datasets.builtin.mnist.load_mnist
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
    url: https://ossci-datasets.s3.amazonaws.com/mnist
    files: &files
      - name: train-images-idx3-ubyte.gz
        checksum: md5:f68b3c2dcbeaaa9fbdd348bbdeb94873
      - name: train-labels-idx1-ubyte.gz
        checksum: md5:d53e105ee54ea40749a09fcbcd1e9432
      - name: t10k-images-idx3-ubyte.gz
        checksum: md5:9fb629c4189551a2d022fa330f9573f3
      - name: t10k-labels-idx1-ubyte.gz
        checksum: md5:ec29112dd5afa0611ce80d1b7f02629c
  lecun:
    url: http://yann.lecun.com/exdb/mnist
    files: *files
