"""Work that spans many trainings or runs: comparisons, few-shot episodes and diagnostics."""
