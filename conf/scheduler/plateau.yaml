# Lowers the rate when train.monitor stops improving. Its other arguments can be added with +.
_target_: torch.optim.lr_scheduler.ReduceLROnPlateau
factor: 0.1
patience: 2              # epochs without improvement that are let pass
