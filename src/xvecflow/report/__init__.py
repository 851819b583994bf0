"""Draws the HTML report, and the page that plays diarized audio."""
