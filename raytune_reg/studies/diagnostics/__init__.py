"""The RegSL and SEFAR papers' measurements of a trained model: norms, bounds, flatness and feature geometry."""
