# What runs when a config names no datasets: synthetic voices, which need no download.
preset: demo
datasets:
  train: {synthetic: {speakers: 150}}
  dev: {synthetic: {speakers: 30, first_speaker: 500}}
  test: {synthetic: {speakers: 40, first_speaker: 600}}
  # Conversations among the test voices.
  talks:
    synthetic: {speakers: 40, first_speaker: 600, conversations: 12, seconds: 5}
    diarize: true
trials:
  dev: {}
  test: {}
  talks: {enroll: test, test: talks, diarize: [test], tune_on: false}
  talks-undiarized: {enroll: test, test: talks, tune_on: false}
