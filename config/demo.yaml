# What runs when a config names no datasets: synthetic voices, which need no download.
preset: demo
datasets:
  train: {synthetic: {speakers: 150}}
  dev: {synthetic: {speakers: 30, first_speaker: 500}}
  test: {synthetic: {speakers: 40, first_speaker: 600}}
