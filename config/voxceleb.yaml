# Kaldi's voxceleb/v2: a TDNN trained on VoxCeleb2 and VoxCeleb1 dev, tested on VoxCeleb1 test.
# Set corpora: voxceleb1, voxceleb2, musan and rirs. See docs/recipes.md.
preset: kaldi
datasets:
  voxceleb1: $voxceleb1#voxceleb1-dev
  voxceleb2: $voxceleb2#voxceleb2
  train: {from: [voxceleb1, voxceleb2]}
  test: $voxceleb1#voxceleb1-test
trials:
  test: {list: $voxceleb1/voxceleb1_test_v2.txt}
augment:
  noise: $musan/noise
  music: $musan/music
  babble: $musan/speech
  rirs: $rirs/simulated_rirs
