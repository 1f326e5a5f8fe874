# Weights & Biases. Needs the wandb extra.
_target_: trainer.callbacks.loggers.WeightsAndBiases
project: trainer
entity: null
run_name: null           # null: the name of the run's folder
mode: null               # online or offline; null: WANDB_MODE, or else online
