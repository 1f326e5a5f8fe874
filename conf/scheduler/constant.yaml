_target_: trainer.optim.schedules.constant
warmup_fraction: 0.0   # the share of the run over which the rate climbs to optimizer.lr
warmup_steps: null     # the same as a count, which wins when set
