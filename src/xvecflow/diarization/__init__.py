"""Who speaks when, and trials of recordings in which several people do."""
