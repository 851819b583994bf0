# Real speech with nothing to set: downloads Mini LibriSpeech (459 MB, CC BY 4.0).
preset: small
datasets:
  train:
    download:
      url: https://www.openslr.org/resources/31/train-clean-5.tar.gz
      checksum: md5:5df7d4e78065366204ca6845bb08f490
      folder: LibriSpeech/train-clean-5
      hours: 5
  test:
    download:
      url: https://www.openslr.org/resources/31/dev-clean-2.tar.gz
      checksum: md5:6d7ab67ac6a1d2c993d050e16d61080d
      folder: LibriSpeech/dev-clean-2
      hours: 2
trials:
  test: {}
