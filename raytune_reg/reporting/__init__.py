"""What a run shows: the terminal's output, the HTML report and the list of suspect labels."""
