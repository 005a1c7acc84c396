"""Turns any source of labelled images or texts into one table of samples, and decodes the images."""
