# The ways to a speaker model in one table: from scratch, on a pretrained encoder, as published,
# fine-tuned, distilled and fused. docs/results.md has the figures of those that were measured.
# Name your datasets, lists (with `dev`) and sounds in a second config.
preset: small
models:
  default: {data: [train]}
  whisper-tiny: &on_encoder
    features: {kind: encoder, source: hf://openai/whisper-tiny, layers: [2, 3]}
    network: ecapa512
    egs: {min_frames: 100, max_frames: 100, passes: 5}
    train: {epochs: 5, batch_size: 128, lr: 0.005, dev_utterances: 0}
  whisper-base:
    <<: *on_encoder
    features: {kind: encoder, source: hf://openai/whisper-base, layers: [2, 4]}
  wav2vec2-base:
    <<: *on_encoder
    features: {kind: encoder, source: hf://facebook/wav2vec2-base-960h, layers: [1, 3]}
  peer:
    import: hf://Wespeaker/wespeaker-voxceleb-resnet34-LM
  tuned:
    init: peer
    augment: {copies: 3, speeds: [], kinds: [reverb, noise, telephone]}
    egs: {min_frames: 200, max_frames: 300, lengths: 2}
    train:
      # The teacher is meant to keep it from forgetting other voices as it learns the corruptions.
      teacher: peer
      epochs: 1
      lr: 0.0002
      batch_size: 32
      loss: aam
      margin_warmup: 0
      optimizer: adamw
      weight_decay: 0
      freeze_batch_norm: true
      dev_utterances: 0
  student:
    augment: {copies: 3}
    train: {teacher: peer}
fusions:
  fused: [peer, student]
calibration: {prior: 0.1, floor: true, quality: true, conditions: [noise, rooms, telephone, short]}
backends:
  cosine: {kind: cosine}
  normalised: {kind: cosine, whiten: true, cohort: true, cohort_top: 100}
