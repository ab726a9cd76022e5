"""What ONNX and TFLite have in common: a list of operators on numbered or named tensors, batch axis included."""
