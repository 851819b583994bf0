"""From labelled speech to an evaluated speaker recognition system."""
