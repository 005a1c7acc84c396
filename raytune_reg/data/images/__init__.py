"""Reads, decodes and augments images."""
