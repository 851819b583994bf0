# The commit that each model on the hub had when this working directory first used it.
# Delete a line to take that model's latest, and rerun what depends on it.
format: xvecflow-pinned-models
version: 1
hf://owner/name@v1: 0123456789012345678901234567890123456789
