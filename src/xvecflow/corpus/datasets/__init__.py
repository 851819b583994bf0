"""Datasets: from a folder, a Kaldi directory or a table to a list of utterances."""
