"""Reading and writing Kaldi's models, front ends and back ends."""
