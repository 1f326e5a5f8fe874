# For objective=regression: the absolute error, which leads to the median.
_target_: torch.nn.L1Loss
