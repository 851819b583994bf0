# A killed job is simply run again: outputs are atomic, and training has its checkpoints.
rerun-incomplete: true
