"""A frozen backbone's features: splitting the model, computing and caching them, and solving the head on them."""
