"""The processes of a training with several ranks.

The job runs a node itself, or has srun run one on each machine. A node copies the features and
runs torchrun, which runs the ranks. Messages come back on stdout, and the end of stdin means stop.
"""
