_target_: trainer.models.losses.cross_entropy
label_smoothing: 0.0
class_weights: null  # balanced, or a list in the order of the classes
