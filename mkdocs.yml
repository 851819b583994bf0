site_name: xvecflow
site_description: From labelled speech to an evaluated speaker recognition system
# Pages are then files, so the built site also opens without a server.
use_directory_urls: false

# The site has the repository's layout, so paths under nav start at the repository's root.
hooks: [docs/site_layout.py]
watch: [README.md, CONTRIBUTING.md, config, src]

nav:
  - Home: README.md
  - Tutorial: docs/tutorial.md
  - How to:
      - docs/how-to/own-data.md
      - docs/how-to/audit.md
      - docs/how-to/published-model.md
      - docs/how-to/train.md
      - docs/how-to/compare.md
      - docs/how-to/errors.md
      - docs/how-to/recognise.md
      - docs/how-to/thresholds.md
      - docs/how-to/gallery.md
      - docs/how-to/serve.md
      - docs/how-to/diarize.md
      - docs/how-to/cluster.md
      - docs/how-to/from-kaldi.md
      - docs/how-to/export.md
  - Reference:
      - Config: config/README.md
      - Command line: docs/using.md
      - Python API: docs/api.md
      - Galleries: docs/gallery.md
      - Server: docs/server.md
      - Data: docs/data.md
      - Auditing and clustering: docs/audit.md
      - Features and training: docs/training.md
      - Networks: docs/networks.md
      - Published models: docs/pretrained.md
      - Pretrained encoders: docs/encoders.md
      - Distillation: docs/distillation.md
      - Scoring and result files: docs/scoring.md
      - Conditions: docs/conditions.md
      - Calibration for varied audio: docs/calibration.md
      - Operating points: docs/operating-points.md
      - Analysis of errors: docs/analysis.md
      - Diarization: docs/diarization.md
      - Reruns and disk space: docs/reruns.md
      - Clusters: docs/cluster.md
      - Recipes: docs/recipes.md
      - Kaldi: docs/kaldi.md
      - Export formats: docs/export.md
  - Measurements:
      - Results: docs/results.md
      - Performance: docs/performance.md
  - Development:
      - Contributing: CONTRIBUTING.md
      - Architecture: docs/architecture.md

# With --strict, each of these fails the build.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  # Nothing is loaded from another host. For that reason Mermaid diagrams are shown as text.
  font: false
  features: [navigation.footer, navigation.sections, search.highlight]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}
extra_css: [docs/site.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_if_no_docstring: true
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
