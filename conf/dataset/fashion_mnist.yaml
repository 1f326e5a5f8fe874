# Fashion-MNIST (Zalando Research): 60,000 + 10,000 grey images of 28×28, 10 kinds of clothing.
defaults:
  - override /transform@_global_.transform: normalize
  - override /model@_global_.model: speednet_small

name: fashion_mnist
_target_: trainer.datasets.builtin.mnist.load_fashion_mnist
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
    url: http://fashion-mnist.s3-website.eu-central-1.amazonaws.com
    files:
      - name: train-images-idx3-ubyte.gz
        checksum: md5:8d4fb7e6c68d591d4c3dfef9ec88bf0d
      - name: train-labels-idx1-ubyte.gz
        checksum: md5:25c81989df183df01b3e8a0aad5dffbe
      - name: t10k-images-idx3-ubyte.gz
        checksum: md5:bef4ecab320f06d8554ea6380940ec79
      - name: t10k-labels-idx1-ubyte.gz
        checksum: md5:bb300cfdad3c16e7a12a480ee83cd310
