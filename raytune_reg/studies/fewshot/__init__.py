"""Few-shot episodes: many tiny trainings, each scored on its own query images."""
