"""The built-in kinds of label: classes, tags and numbers."""
