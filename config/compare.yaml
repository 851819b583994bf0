# The ways to a speaker model in one table: from scratch, on a pretrained encoder, as published,
# fine-tuned, distilled and fused. docs/results.md has the figures.
# Name your datasets, lists (with `dev`) and sounds in a second config.
# bfloat16 is slow on a CPU that lacks its instructions. There, delete it from this file.
preset: small
models:
  default: {data: [train]}
  whisper-tiny: &on_encoder
    features: {kind: encoder, source: hf://openai/whisper-tiny, layers: [1, 2, 3]}
    # A small head, since a few hundred speakers are soon learnt by heart.
    network_args: {heads: 8, embedding_size: 128}
    augment: {speeds: []}
    egs: {min_frames: 50, max_frames: 100}
    train: {epochs: 2, cpu_precision: bfloat16, dev_utterances: 0}
    extract_precision: bfloat16
  whisper-base:
    <<: *on_encoder
    features: {kind: encoder, source: hf://openai/whisper-base, layers: [2, 3, 4]}
  wav2vec2-base:
    <<: *on_encoder
    features: {kind: encoder, source: hf://facebook/wav2vec2-base-960h, layers: [0, 1, 2]}
  peer:
    import: hf://Wespeaker/wespeaker-voxceleb-resnet34-LM
  tuned:
    init: peer
    augment: {copies: 3, speeds: [], kinds: [reverb, noise, telephone]}
    egs: {min_frames: 400, max_frames: 500, lengths: 2}
    train:
      # The teacher is meant to keep it from forgetting other voices as it learns the corruptions.
      teacher: peer
      cpu_precision: bfloat16
      epochs: 0.6
      lr: 0.0001
      batch_size: 8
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
  fused: [peer, tuned, whisper-tiny]
calibration: {prior: 0.1, floor: true, quality: true, conditions: [noise, rooms, telephone, short]}
backends:
  cosine: {kind: cosine}
  normalised: {kind: cosine, whiten: true, cohort: true, cohort_top: 100}
