# A small, fast network (student) that is taught by a published model (peer), in one table.
# Name your datasets, lists and models.peer.import in a second config. See docs/distillation.md.
preset: small
models:
  peer:
    import: hf://Wespeaker/wespeaker-voxceleb-resnet34-LM
  student:
    # Unlabelled datasets can join in, as in `data: [train, calls]`.
    data: [train]
    train: {teacher: peer}
# Name real sounds under `conditions`, or simulated ones are used. See docs/calibration.md.
calibration: {prior: 0.1, floor: true, quality: true, conditions: [noise, rooms, telephone, short]}
backends:
  cosine: {kind: cosine}
  normalised: {kind: cosine, whiten: true, cohort: true, cohort_top: 100}
