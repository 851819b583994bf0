"""The one front end, and the store that keeps its output."""
