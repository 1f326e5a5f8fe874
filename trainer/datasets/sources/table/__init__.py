"""Tables of images and labels: CSV files and workbooks."""
