_target_: trainer.optim.optimizers.adamw
lr: 0.002
betas: [0.9, 0.999]
eps: 1.0e-8
weight_decay: 0.05
