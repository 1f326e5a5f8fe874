"""`dataset=shards`: tar and Parquet files that are read a block at a time, from a folder or a URL."""
