# ImageNet as you unpacked it: root/train/<class>/ and root/val/<class>/. It takes the keys of dataset=folder.
defaults:
  - folder

name: imagenet
