"""Listing datasets and reading trial lists. Nothing in this package decodes audio."""
