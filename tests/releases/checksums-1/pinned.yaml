# The defaults that this working directory started with, under the preset that was asked for.
# Your config overrides them. Delete this file to take the installed release's defaults.
format: xvecflow-pinned-presets
version: 1
small:
  preset: small
  values:
    network: resnet6
    features:
      kind: fbank
      num_mel_bins: 48
      vad:
        kind: silero
    augment:
      copies: 1
      speeds:
      - 0.9
      - 1.1
      kinds:
      - reverb
      - noise
      - music
      - babble
      - telephone
    egs:
      min_frames: 100
      max_frames: 200
      speaker_balance: 0.5
    train:
      epochs: 3
      loss: am
      optimizer: muon
      lr: 0.01
      lr_decay: linear
      weight_decay: 0.15
    diarization:
      vad: silero
      clustering: auto
      max_pause: 1.25
    balanced_trials: false
    backends:
      cosine:
        kind: cosine
        whiten: true
        cohort: true
        cohort_top: 100
      plda:
        kind: plda
