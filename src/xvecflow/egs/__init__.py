"""Training examples as an index into the feature store."""
