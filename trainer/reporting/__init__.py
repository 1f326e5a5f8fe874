"""The means of telling people things: text, the log, pictures, CSV cells and event files."""
