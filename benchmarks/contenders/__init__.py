"""One module per library. Each runs in that library's environment, so none imports another library's."""
