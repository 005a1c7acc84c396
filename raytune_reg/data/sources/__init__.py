"""The places that data can come from."""
