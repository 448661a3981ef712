# Go, for a machine that has none. `tests/tools/install` installs it.
channels:
  - conda-forge
dependencies:
  - go-nocgo=1.26
