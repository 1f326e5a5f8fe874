_target_: trainer.optim.schedules.linear
warmup_fraction: 0.05  # the share of the run over which the rate climbs to optimizer.lr
warmup_steps: null     # the same as a count, which wins when set
final_factor: 0.0      # the last rate, as a share of optimizer.lr
