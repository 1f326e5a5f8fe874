# For objective=multilabel.
_target_: trainer.models.losses.binary_cross_entropy
class_weights: null  # balanced, or for each label how much more an image with it counts than one without
