"""Reading and writing files: xvecflow's own formats, Kaldi's formats and users' lists."""
