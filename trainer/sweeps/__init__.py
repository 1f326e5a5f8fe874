"""Sweeps: the values to try, the folder that keeps them, Hydra's launchers, and the ranking. None imports torch."""
