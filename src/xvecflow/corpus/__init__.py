"""Which utterances and trials exist. Nothing here decodes audio."""
