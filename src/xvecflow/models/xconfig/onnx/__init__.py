"""An xconfig network as an ONNX graph."""
