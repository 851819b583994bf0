# Kaldi's voxceleb/v2 recipe, but with AdamW for its natural gradient.
network: tdnn
features: {kind: mfcc, num_mel_bins: 30}
augment: {copies: 1}
egs: {min_frames: 200, max_frames: 400, min_utterance_frames: 401, min_speaker_utterances: 8}
# Kaldi's 3 epochs are about 5.5 passes over the frames each.
train: {epochs: 16, batch_size: 64, loss: softmax, lr: 0.001}
balanced_trials: false
backends:
  plda: {kind: plda, lda_dim: 200}
  cosine: {kind: cosine}
