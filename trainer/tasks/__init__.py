"""One module for each `task=`, and the wiring that they share. Only here do the parts meet."""
