"""Kaldi's network description, parsed into a graph without torch."""
