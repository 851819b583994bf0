"""Each stage beside Kaldi's own programs, and against the limits of the machine."""
