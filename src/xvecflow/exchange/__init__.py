"""Models in and out: Kaldi's files, and ONNX."""
