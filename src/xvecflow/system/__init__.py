"""The movable folder that holds all that recognition needs."""
