# Optuna has merged this sampler into TPE.
defaults: [tpe]
n_ehvi_candidates: null
