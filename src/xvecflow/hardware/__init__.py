"""The machine that a job runs on: its device, its share of the GPUs, and its memory."""
