"""The YAML format: reading it, checking it, and the search space that it describes."""
