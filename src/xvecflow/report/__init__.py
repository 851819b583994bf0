"""The results table and the HTML page."""
