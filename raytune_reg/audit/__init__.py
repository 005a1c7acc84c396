"""Estimates which labels are wrong, from arrays of features and labels alone."""
