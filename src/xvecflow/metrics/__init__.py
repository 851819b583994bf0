"""Metrics of speaker verification and diarization, and their confidence intervals."""
