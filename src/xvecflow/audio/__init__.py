"""The one audio loader."""
