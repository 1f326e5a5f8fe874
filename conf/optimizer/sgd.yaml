_target_: trainer.optim.optimizers.sgd
lr: 0.05
momentum: 0.9
nesterov: true
weight_decay: 0.0005
