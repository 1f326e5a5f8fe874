# @package _global_
# A few batches of every phase, to find a mistake in seconds.
trial: true
train:
  epochs: 2
  max_steps: 4
  time_limit: null
  log_every: 1
  test: false
