"""Using a trained system on recordings, with no workflow around it."""
