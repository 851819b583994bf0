"""Corrupted and speed-changed copies of the training data."""
