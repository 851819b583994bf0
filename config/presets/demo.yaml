# A very small system, for the synthetic voices and for trying a config quickly.
network: tiny
features: {kind: fbank, num_mel_bins: 32}
augment: {copies: 1}
egs: {min_frames: 80, max_frames: 160}
train: {epochs: 6, loss: aam, scale: 20, optimizer: muon, lr: 0.005}
balanced_trials: false
backends:
  cosine: {kind: cosine}
  plda: {kind: plda, lda_dim: 40}
