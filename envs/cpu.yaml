# The jobs' dependencies, for `snakemake --sdm conda`. The workflow supplies xvecflow itself.
channels:
  - conda-forge
dependencies:
  - python =3.12
  - pytorch-cpu >=2.11,<3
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
      # Conda's builds of ONNX tie torch to their version of protobuf, and the wheels do not.
      - onnx>=1.20
      - onnxruntime>=1.20
      - silero-vad>=6.3,<7
