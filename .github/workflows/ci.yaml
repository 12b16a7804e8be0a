# Runs .ci/run for each pull request, and for main.
name: CI
on:
  pull_request:
  push:
    branches: [main]
permissions:
  contents: read
concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true
jobs:
  checks:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    env:
      CAPZ_REFERENCE_DATA: ${{ github.workspace }}/reference/upstream
      # The repository's variable that names the repository with the reference data, as OWNER/NAME.
      REFERENCE_REPOSITORY: ${{ vars.REFERENCE_REPOSITORY }}
    defaults:
      run:
        working-directory: capz-rs
    steps:
      - uses: actions/checkout@v4
        with:
          path: capz-rs
          persist-credentials: false
      - name: Check that the reference data is named
        if: env.REFERENCE_REPOSITORY == ''
        run: |
          echo "::error::Set the variable REFERENCE_REPOSITORY; docs/development.md says what that repository holds"
          exit 1
      - uses: actions/checkout@v4
        with:
          repository: ${{ env.REFERENCE_REPOSITORY }}
          token: ${{ secrets.REFERENCE_TOKEN || github.token }}
          path: reference
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: |
          rustup toolchain install 1.95 --profile minimal --component clippy,rustfmt
          rustup default 1.95
          sudo apt-get -qq update
      - run: .ci/run
