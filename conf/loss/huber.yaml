# For objective=regression: squared near the target and absolute further out, so that a wild value does little harm.
_target_: trainer.models.losses.huber
delta: 1.0  # where it changes, in standard deviations of the target
