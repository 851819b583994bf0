"""Training a network. `stage.py` is the workflow's job, and `trainer.py` is the loop."""
