# What tests, examples and benchmarks compare and inspect Partita with, and the Python linters. These
# live apart from the toolchain because they need another version of protobuf.
name: partita-reference
channels:
  - conda-forge
dependencies:
  - python=3.12
  - pytorch-cpu=2.10
  - torchvision
  - transformers=5.17
  - onnx
  - onnxscript
  - onnxruntime=*=*cpu*
  - jax
  - jaxlib=*=*cpu*
  - safetensors
  - pyarrow
  - pysoundfile
  - peft
  - gguf
  - wandb
  - mlflow-skinny
  - cuda-cuobjdump=13.0
  - cuda-nvdisasm=13.0
  - pytest
  - pytest-xdist
  - ruff
  - mypy
