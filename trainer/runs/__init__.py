"""Run folders: making, locking and reopening them."""
