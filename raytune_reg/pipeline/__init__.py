"""The stages of a run, from its data to its report. Start reading at run.py."""
