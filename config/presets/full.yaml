# For a GPU. Not yet run at full size.
network: etdnn
features: {kind: fbank, num_mel_bins: 64}
augment: {copies: 2, speeds: [0.9, 1.1]}
egs: {min_frames: 200, max_frames: 400, passes: 6}
train: {epochs: 6, batch_size: 128, loss: aam, lr: 0.002, weight_decay: 0.05}
backends:
  plda: {kind: plda}
  cosine: {kind: cosine}
