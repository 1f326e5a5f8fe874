"""From stored images to batches: the order of samples, the choice of path, and the workers."""
