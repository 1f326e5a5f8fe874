"""Many runs as one table, and whether one beats another. Only `samples.py` imports torch."""
