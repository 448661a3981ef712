name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  kafka:
    name: Everything, on Apache Kafka
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # tests/compat runs released commits
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v2
      - uses: actions/cache@v4
        with:
          path: ~/.cache/standpipe
          key: tools-${{ hashFiles('streams/broker/*.txt', 'tests/tools/**') }}
      - run: .ci/run
        env:
          STANDPIPE_TEST_BROKER: embedded

  redpanda:
    name: The quick tests, on Redpanda
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # tests/compat runs released commits
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: make test
        env:
          STANDPIPE_TEST_BROKER: redpanda

  image:
    name: The image builds and starts
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v5
      - run: docker build --tag standpipe .
      - run: docker run --rm --read-only standpipe --version
      - run: docker run --rm --entrypoint python standpipe -c 'from streams.atproto.compiled import core; assert core'
