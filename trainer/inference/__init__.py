"""A trained model: loading it, preparing new images, predicting, scoring and exporting."""
