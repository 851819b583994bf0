"""Training with several ranks, under torchrun.

    job (launch.py) -> torchrun (agent.py) -> ranks (rank.py)

With several nodes, srun starts launch.py again on each, and each starts its own torchrun.

Rank 0 logs to the job's log file, and shows progress on its stdout, which is the job's stderr.
All other output goes to `ranks.log`. Every process stops when its stdin closes, so none outlives
a killed job.
"""
