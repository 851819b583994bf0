"""Importing trained models: Kaldi's, xvecflow's own, and those that other toolkits publish.

- `registry` recognises a path and returns an `ImportDescription`, without torch.
- `source` is the interface that each toolkit's file (`wespeaker`, `onnx` and so on) implements.
- `checkpoints` loads the weights, and `hub` downloads from the Hugging Face hub.
- `kaldi` reads and writes Kaldi's files.
"""
