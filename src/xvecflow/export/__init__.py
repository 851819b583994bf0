"""Our models in other programs' formats: ONNX and Kaldi's."""
