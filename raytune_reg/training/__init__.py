"""One step and one epoch, on any number of workers. Nothing here names a method."""
