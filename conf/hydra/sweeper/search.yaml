# optuna, set for a few jobs that run one after the other.
defaults:
  - optuna

n_jobs: 1                # jobs proposed at a time; raise it with a parallel launcher
sampler:
  seed: 0
  n_startup_trials: 5    # random jobs before the results steer the search
