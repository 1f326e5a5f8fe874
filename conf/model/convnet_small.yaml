# convnet at half the width, so that the first run on shapes takes under a minute.
defaults:
  - convnet
  - _self_

widths: [16, 32, 64]
