"""Where trials run: in the calling process, or on Ray."""
