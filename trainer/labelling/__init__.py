"""task=label: from a heap of photos to a table of labels, with as few decisions as can be."""
