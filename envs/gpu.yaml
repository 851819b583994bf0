# As cpu.yaml, for the jobs that run on a GPU. Conda installs CUDA packages only where it finds a
# driver, so the workflow sets CONDA_OVERRIDE_CUDA=12.9. Set it too if you create this by hand.
channels:
  - conda-forge
dependencies:
  - python =3.12
  - pytorch-gpu >=2.11,<3
  - av >=14
  - charset-normalizer >=3.4
  - huggingface_hub >=1.0
  - jinja2 >=3.1
  - librosa >=0.11
  - matplotlib-base >=3.8
  - numpy >=2.0
  - pandas >=2.2.2
  - pydantic >=2.11.4,<3
  - pysoundfile >=0.13
  - pyyaml >=6
  - rich >=13
  - safetensors >=0.5
  - scikit-learn >=1.5
  - scipy >=1.13
  - soxr-python >=0.5
  - threadpoolctl >=3.1
  - transformers >=5
  - pip
  - pip:
      - onnx>=1.20
      - onnxruntime>=1.20
      - silero-vad>=6.3,<7
