# The defaults that this working directory started with, under the preset that was asked for.
# Your config overrides them. Delete this file to take the installed release's defaults.
format: xvecflow-pinned-presets
version: 1
small:
  preset: small
  values:
    network: small
    features:
      kind: fbank
      num_mel_bins: 48
    augment:
      copies: 1
      speeds:
      - 0.9
      - 1.1
    egs:
      min_frames: 100
      max_frames: 200
    train:
      epochs: 1.5
      loss: aam
      scale: 20
      optimizer: muon
      lr: 0.004
      weight_decay: 0.05
    backends:
      cosine:
        kind: cosine
      plda:
        kind: plda
        lda_dim: 150
