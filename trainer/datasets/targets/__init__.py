"""Labels other than one class an image."""
