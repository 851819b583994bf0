"""Training examples (Kaldi's "egs"), stored as an index into the feature store."""
