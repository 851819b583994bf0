"""From pairs of x-vectors to scores."""
