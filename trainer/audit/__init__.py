"""task=audit: what is wrong with a data set, and with a model that was trained on it."""
