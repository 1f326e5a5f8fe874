"""Console, TensorBoard and summary. They listen to the train loop, which does not know them."""
