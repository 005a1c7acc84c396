"""What labels and logits mean, for one label or several: the loss, metrics, validation scores and calibration."""
