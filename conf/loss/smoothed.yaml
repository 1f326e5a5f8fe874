# Cross-entropy with smoothed labels. It learns more in a short run, and its confidences stay below about 0.85.
defaults:
  - cross_entropy
  - _self_

label_smoothing: 0.2
