# The tutorial's way, for comparison: a plain DataLoader, image by image through PIL.
defaults:
  - default
  - _self_

path: stock
persistent_workers: false
