# For objective=regression: the squared error, which leads to the mean.
_target_: torch.nn.MSELoss
