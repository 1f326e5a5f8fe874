# Optuna picks each job's values from the results so far. Needs the optuna extra.
defaults:
  - sampler: tpe

_target_: trainer.sweeps.search.search
n_trials: 20             # jobs in all
n_jobs: 2                # jobs proposed at a time
params: null             # ranges by key, in place of those on the command line
search_space: null       # further keys, each with a type (int, float or categorical) and its low and high, or choices
custom_search_space: null # the dotted name of a function (config, trial) that suggests further keys
# Hydra's plug-in has these too. Here train.monitor sets the direction, and the sweep's folder stores the search.
direction: null
storage: null
study_name: null
max_failure_rate: null
