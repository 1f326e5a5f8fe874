# Optuna picks each job's values from the results so far. Needs the optuna extra.
defaults:
  - sampler: tpe

_target_: trainer.sweeps.search.search
n_trials: 20             # jobs in all
n_jobs: 2                # jobs proposed at a time
params: null             # ranges by key, in place of those on the command line
direction: null          # ignored: train.monitor or sweep.objective sets it
storage: null            # refused: the sweep's folder stores the search
