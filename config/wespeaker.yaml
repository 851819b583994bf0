# WeSpeaker's voxceleb/v2: ResNet34 on VoxCeleb2 dev, then large-margin fine-tuning.
# Not yet run at full size. Set corpora: voxceleb1, voxceleb2, musan and rirs. See docs/recipes.md.
preset: kaldi
datasets:
  train: $voxceleb2#voxceleb2-dev
  test: $voxceleb1#voxceleb1-test
trials:
  test: {list: $voxceleb1/veri_test2.txt}
network: resnet34
features: {kind: fbank, num_mel_bins: 80, high_freq: 0, window_type: hamming, vad: {enabled: false}}
augment:
  speeds: [0.9, 1.1]
  noise: $musan/noise
  music: $musan/music
  babble: $musan/speech
  rirs: $rirs/simulated_rirs
egs:
  min_frames: 200
  max_frames: 200
  passes: 7
  speaker_balance: 0
  min_utterance_frames: 100
  min_speaker_utterances: 1
train:
  epochs: 6.6
  batch_size: 256
  loss: aam
  scale: 32
  margin_delay: 0.127
  margin_warmup: 0.133
  margin_growth: exponential
  optimizer: sgd
  weight_decay: 0.0001
  lr: 0.295
  lr_warmup: 0.04
  lr_decay: exponential
  final_lr: 0.0002
  average: 0.067
models:
  base: {}
  tuned:
    init: base
    augment: {speeds: []}
    egs: {min_frames: 600, max_frames: 600, passes: 2}
    train:
      epochs: 2
      batch_size: 128
      margin: 0.5
      margin_delay: 0
      margin_warmup: 0
      lr: 0.000152
      lr_warmup: 0.2
      final_lr: 0.00005
      average: 0
backends:
  cosine: {kind: cosine, cohort: true, cohort_top: 300}
