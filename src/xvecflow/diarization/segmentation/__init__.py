"""Local segmentation: which of up to three speakers talk in each frame of a 10 s chunk."""
