"""Kaldi's model folders: the nnet3 network, the feature configs and the back end."""
