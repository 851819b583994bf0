"""Named corpora, such as VoxCeleb and SITW, and their downloads."""
