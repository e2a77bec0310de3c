# What the benchmark of generation compares Partita with. It has libraries of its own for BLAS and
# OpenMP, and so lives apart.
name: partita-llama-cpp
channels:
  - conda-forge
dependencies:
  - python=3.12
  - llama.cpp=*=cpu*
  - gguf
  - safetensors
