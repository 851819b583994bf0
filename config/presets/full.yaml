# For a GPU: the recipe of `small` with a full-size network. Not yet run on a large corpus.
network: resnet34
features: {kind: fbank, num_mel_bins: 80, vad: {kind: silero}}
augment: {copies: 1, speeds: [0.9, 1.1], kinds: [reverb, noise, music, babble, telephone]}
egs: {min_frames: 200, max_frames: 300, lengths: 2, passes: 6, speaker_balance: 0.5}
train:
  epochs: 6
  batch_size: 128
  loss: am
  optimizer: muon
  lr: 0.003
  lr_decay: linear
  weight_decay: 0.05
diarization: {vad: silero, clustering: auto, max_pause: 1.25}
balanced_trials: false
backends:
  cosine: {kind: cosine, whiten: true, cohort: true, cohort_top: 100}
  plda: {kind: plda}
