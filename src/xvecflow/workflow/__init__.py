"""The library behind the Snakefile: the plan of jobs, their paths and their resources."""
