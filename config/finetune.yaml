# A published model as it is (peer) and fine-tuned on the dataset `train` (tuned), in one table.
# Name your datasets, lists and models.peer.import in a second config. See docs/pretrained.md.
preset: small
models:
  peer:
    import: hf://Wespeaker/wespeaker-voxceleb-resnet34-LM
  tuned:
    init: peer
    augment: {copies: 1, speeds: [], kinds: [reverb, noise, music, babble]}
    egs: {min_frames: 200, max_frames: 300}
    train:
      # Measured on hours of speech like the model's own. Speech that is less like it may need more.
      epochs: 0.2
      lr: 0.00005
      batch_size: 32
      loss: aam
      margin_warmup: 0
      optimizer: adamw
      weight_decay: 0
      freeze_batch_norm: true
      dev_utterances: 0
backends:
  # Whitening on a few hundred speakers made a published model worse.
  cosine: {kind: cosine}
  plda: {kind: plda}
