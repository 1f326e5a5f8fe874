_target_: trainer.optim.schedules.step
warmup_fraction: 0.0   # the share of the run over which the rate climbs to optimizer.lr
warmup_steps: null     # the same as a count, which wins when set
milestones: [0.5, 0.75] # shares of the run at which the rate is multiplied by gamma
gamma: 0.1
