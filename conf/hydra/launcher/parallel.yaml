# Several jobs at a time on this machine, each with its share of the cores and one GPU. Needs the joblib extra.
defaults:
  - joblib

n_jobs: -1               # how many at a time; -1: one for each GPU, or without any, for each core
