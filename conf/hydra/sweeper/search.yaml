# Optuna picks each job's values from the results so far. Needs the optuna extra.
defaults:
  - optuna

n_trials: 20             # jobs in all
n_jobs: 1                # jobs proposed at a time; raise it with a parallel launcher
sampler:
  seed: 0
  n_startup_trials: 5    # random jobs before the results steer the search
