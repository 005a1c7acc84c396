"""The features that a frozen backbone gives each image."""
