"""The run folder: its store, lock, journal, checkpoints and summary."""
