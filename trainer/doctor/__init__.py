"""The parts of task=doctor: what a sample costs, the search for faster settings, and the report."""
