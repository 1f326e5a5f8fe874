# CIFAR-10 (Krizhevsky, Nair and Hinton): 50,000 + 10,000 colour images of 32×32, 10 classes.
defaults:
  - override /transform@_global_.transform: cifar
  - override /model@_global_.model: mirrornet

name: cifar10
_target_: trainer.datasets.builtin.cifar.load_cifar10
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
  huggingface:
    url: https://huggingface.co/datasets/uoft-cs/cifar10/resolve/0b2714987fa478483af9968de7c934580d0bb9a2/plain_text
    files:
      - name: train-00000-of-00001.parquet
        checksum: sha256:8428b53a88a11ac374111006708df51469e315a22ac6d66470afd9c78d2ae883
      - name: test-00000-of-00001.parquet
        checksum: sha256:841389e6f2d64f28bf17310e430aebac20ec3ba611a3c5e231dc93c645ce84de
  torchvision:
    url: https://www.cs.toronto.edu/~kriz
    files:
      - name: cifar-10-python.tar.gz
        checksum: md5:c58f30108f718f92721af3b95e74349a
