"""What the Snakefile needs to know: jobs, paths and early checks."""
