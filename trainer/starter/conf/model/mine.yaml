# model=mine: the function net in model.py, and its arguments.
_target_: model.net
width: 16
pooling: average
