"""Reading and writing files: ours, Kaldi's and users' lists."""
