# What a bare GPU image has besides CUDA, for rehearsing the GPU check.
name: partita-bare
channels:
  - conda-forge
dependencies:
  - gcc=13
  - gxx=13
  - binutils
  - cmake
  - ninja
  - python=3.12
  - pip
