# The PostgreSQL server that the slow tests run. `tests/tools/install` installs it.
channels:
  - conda-forge
dependencies:
  - postgresql=17
