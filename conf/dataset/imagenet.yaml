# ImageNet as you unpacked it: root/train/<class>/ and root/val/<class>/. It takes the keys of dataset=folder.
defaults:
  - folder
  - override /transform@_global_.transform: imagenet

name: imagenet
group_duplicates: false  # a benchmark is used as it was published
group_pattern: null
overlap: keep
