# A killed job is simply run again: outputs are atomic, and training has its checkpoints.
rerun-incomplete: true
# Jobs share the first GPU, so they take turns.
resources:
  gpu: 1
