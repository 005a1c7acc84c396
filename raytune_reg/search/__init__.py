"""Which trials to run, when to stop them, and where they run."""
