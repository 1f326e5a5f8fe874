_target_: trainer.models.losses.cross_entropy
label_smoothing: 0.0
