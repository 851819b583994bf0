"""Published models, with a file for each toolkit whose checkpoints can be imported."""
