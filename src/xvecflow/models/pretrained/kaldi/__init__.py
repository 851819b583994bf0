"""Reading a model that Kaldi trained: its nnet3 network, features and back end."""
