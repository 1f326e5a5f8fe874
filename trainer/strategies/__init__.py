"""One device, DataParallel and DDP behind one interface."""
