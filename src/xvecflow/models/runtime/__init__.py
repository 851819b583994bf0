"""Running the built-in networks on a CPU with onnxruntime, and without torch.

A network's graph is built from its weights each time that it is opened, so none is stored.
"""
