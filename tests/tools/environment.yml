# The programs that the slow tests run. `tests/tools/install` installs them.
channels:
  - conda-forge
dependencies:
  - actionlint=1.7
  - docker-compose=5
  - etcd=3.4
  - kubernetes-client=1.34
  - kubernetes-helm=4
  - kubernetes-server=1.34
  - nodejs=22
