"""Decoding image files, and passes over all the images of a split."""
