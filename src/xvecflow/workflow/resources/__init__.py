"""Sizing: the memory, time and disk that the jobs will need, and where they run."""
