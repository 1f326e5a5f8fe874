# Floats in 0..1, and nothing else.
train: {}
eval: {}
normalize: null
