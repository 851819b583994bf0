"""Faster ways to evaluate an xconfig network, mostly for CPUs."""
