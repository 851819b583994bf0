# LibriSpeech's 100 clean hours, with trial lists made from dev-clean and test-clean.
# Set corpora: librispeech. See docs/recipes.md.
preset: auto
datasets:
  clean100: $librispeech/train-clean-100
  train: {from: [clean100]}
  dev: $librispeech/dev-clean
  test: $librispeech/test-clean
trials:
  dev: {}
  test: {}
