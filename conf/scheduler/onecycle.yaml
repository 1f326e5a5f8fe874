# Up to optimizer.lr and down again, along half cosines. Momentum stays as it is.
_target_: trainer.optim.schedules.onecycle
warmup_fraction: 0.3   # the share of the run spent climbing
warmup_steps: null     # the same as a count, which wins when set
initial_factor: 0.04   # the first rate, as a share of optimizer.lr
final_factor: 0.0      # the last rate, likewise
