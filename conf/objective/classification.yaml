# One class for each image.
_target_: trainer.objectives.classification.Classification
