"""The torch modules that an xconfig graph describes."""
