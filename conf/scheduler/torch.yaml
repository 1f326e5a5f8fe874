# Any scheduler of torch's: scheduler._target_=torch.optim.lr_scheduler.StepLR +scheduler.step_size=3
_target_: ???
interval: auto           # when it steps: step or epoch; auto: step for OneCycleLR and CyclicLR, else epoch
