"""The verbs, for Python and for the command line. They check their arguments before they load heavy libraries."""
