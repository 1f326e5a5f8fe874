"""What the folders under a root are: splits, wrappers, parts, masks or classes."""
