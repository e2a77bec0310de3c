# What runs exported GGUF files, for a benchmark and a test. It has libraries of its own for BLAS and
# OpenMP, and so lives apart.
name: partita-llama-cpp
channels:
  - conda-forge
dependencies:
  - llama.cpp=*=cpu*
