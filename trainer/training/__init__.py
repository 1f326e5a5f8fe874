"""Builds and runs one training. Only here do the parts meet."""
