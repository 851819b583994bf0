# snakemake --profile profiles/slurm --configfile my.yaml
# Partitions, the account and limits are set in the workflow's config, under `cluster`.
executor: slurm
jobs: 200
# A retry asks for more memory and time, and training goes on from its checkpoint.
retries: 2
rerun-incomplete: true
# A network file system may be slow to show a job's output to the head node.
latency-wait: 60
# The workflow's jobs ask for a set number of cores, which the head node's own must not cap.
cores: 1024
default-resources:
  # Tells the workflow to size its jobs, and to expect GPUs that the head node cannot see.
  on_cluster: 1
