"""The train loop, evaluation, checkpoints and timing."""
