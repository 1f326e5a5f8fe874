_target_: trainer.models.mlp.MLP
hidden: [256]  # the width of each hidden layer
dropout: 0.0
