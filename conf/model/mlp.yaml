defaults: [/_shared/built_in_model, _self_]

_target_: trainer.models.mlp.MLP
hidden: [256]  # the width of each hidden layer
dropout: 0.0
