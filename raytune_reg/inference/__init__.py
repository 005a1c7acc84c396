"""Uses an exported model: prediction, evaluation and conversion to ONNX."""
