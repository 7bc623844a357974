name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  debian:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
        command: [.ci/run, .ci/sanitize, .ci/toolchain]
    runs-on: ${{ matrix.runner }}
    container:
      image: debian:12
      # Open MPI needs the shared memory. The thread sanitizer turns off address randomisation, which Docker's
      # default seccomp profile forbids.
      options: --shm-size=1g --security-opt seccomp=unconfined
    timeout-minutes: 45
    steps:
      # Without git the checkout would be no repository, and the linters list their files with it.
      - name: Install what the actions need
        run: |
          apt-get update
          apt-get install --yes --no-install-recommends bzip2 ca-certificates git
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        if: runner.arch == 'X64'
        with:
          init-shell: none
      # Without micromamba, .ci/sanitize would skip the newest versions.
      - run: micromamba --version
        if: runner.arch == 'X64'
      - run: ${{ matrix.command }}
