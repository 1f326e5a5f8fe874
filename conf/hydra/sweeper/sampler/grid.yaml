_target_: optuna.samplers.GridSampler
seed: 0
