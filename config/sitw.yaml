# The E-TDNN for Speakers in the Wild, with the data and back end of Kaldi's sitw/v2.
# Set corpora: voxceleb1, voxceleb2, sitw, musan and rirs. See docs/recipes.md.
preset: kaldi
datasets:
  voxceleb1:
    path: $voxceleb1#voxceleb1
    exclude_speakers: $voxceleb1/voxceleb1_sitw_overlap.txt
  # VoxCeleb2 test also shares speakers with SITW.
  voxceleb2: $voxceleb2#voxceleb2-dev
  train: {from: [voxceleb1, voxceleb2]}
  long: {from: [train], longest: 100000}
  dev: $sitw/dev#sitw
  eval: $sitw/eval#sitw
trials:  # dev and eval are the core-core condition
  dev: {list: $sitw/dev/keys/core-core.lst, enrollments: $sitw/dev/lists/enroll-core.lst}
  dev-core-multi:
    list: $sitw/dev/keys/core-multi.lst
    test: dev
    enrollments: $sitw/dev/lists/enroll-core.lst
    diarize: [test]
    tune_on: dev-core-multi
  dev-assist-core:
    list: $sitw/dev/keys/assist-core.lst
    test: dev
    assist: $sitw/dev/lists/enroll-assist.lst
    tune_on: dev-assist-core
  dev-assist-multi:
    list: $sitw/dev/keys/assist-multi.lst
    test: dev
    assist: $sitw/dev/lists/enroll-assist.lst
    diarize: [test]
    tune_on: dev-assist-multi
  eval: {list: $sitw/eval/keys/core-core.lst, enrollments: $sitw/eval/lists/enroll-core.lst}
  eval-core-multi:
    list: $sitw/eval/keys/core-multi.lst
    test: eval
    enrollments: $sitw/eval/lists/enroll-core.lst
    diarize: [test]
    tune_on: dev-core-multi
  eval-assist-core:
    list: $sitw/eval/keys/assist-core.lst
    test: eval
    assist: $sitw/eval/lists/enroll-assist.lst
    tune_on: dev-assist-core
  eval-assist-multi:
    list: $sitw/eval/keys/assist-multi.lst
    test: eval
    assist: $sitw/eval/lists/enroll-assist.lst
    diarize: [test]
    tune_on: dev-assist-multi
network: etdnn
augment:
  copies: 4  # one of every kind
  noise: $musan/noise
  music: $musan/music
  babble: $musan/speech
  rirs: $rirs/simulated_rirs
egs: {archives: 800, examples_per_archive: 200000}
train: {epochs: 6, batch_size: 128}
backends:
  plda: {kind: plda, data: [long], lda_dim: 128, copies: corrupted, copies_per_utterance: 1}
