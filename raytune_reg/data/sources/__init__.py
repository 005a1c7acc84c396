"""Data sources: local files, buckets, torchvision's data sets and the demo."""
