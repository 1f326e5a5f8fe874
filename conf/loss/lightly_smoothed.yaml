# Cross-entropy with the smoothing that is usual in fine-tuning.
defaults:
  - cross_entropy
  - _self_

label_smoothing: 0.1
