"""Exporting a model or system to ONNX or to Kaldi."""
