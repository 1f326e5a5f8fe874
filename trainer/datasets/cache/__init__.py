"""What is slow to make and can be made again, kept on disk for later epochs, ranks and runs."""
