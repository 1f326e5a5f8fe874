"""Time the data path and the train loop beside other libraries: `python -m benchmarks --help`."""
