"""What the two papers measure on a trained model: norms, bounds, flatness and the shape of its features."""
