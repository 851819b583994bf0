"""Error rates of verification scores, and their uncertainty."""
