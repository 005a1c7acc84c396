"""Comparisons: many searches under the same conditions."""
