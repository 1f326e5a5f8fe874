"""The data sets that come with trainer: generated, or found and downloaded."""
