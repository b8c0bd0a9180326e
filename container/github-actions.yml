# A merge gate in GitHub Actions. Copy it to .github/workflows/bench.yml in the repository that
# holds your suite, in suite/. `harness bench --help` lists the options.
#
# Variables: HARNESS_SOURCE, what pip installs the harness from, such as git+URL@COMMIT
#            HARNESS_MODEL, such as openai/NAME
# Secrets:   OPENAI_API_KEY
#            HARNESS_SIGNING_KEY, from `openssl genpkey -algorithm ed25519`
#
# Whoever writes a task is trusted as root, with these secrets. Never use pull_request_target here.
name: bench

on:
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

env:
  HARNESS_SOURCE: ${{ vars.HARNESS_SOURCE }}
  INSTALL: |
    sudo apt-get -qq update
    sudo apt-get -qq install -y gcc libcap-dev python3-dev python3-venv
    sudo python3 -m venv /opt/harness
    sudo /opt/harness/bin/pip install --quiet "$HARNESS_SOURCE"

jobs:
  shard:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false

      - name: Install the harness
        run: bash -ec "$INSTALL"

      - name: Run this shard
        env:
          SHARD: ${{ matrix.shard }}/${{ strategy.job-total }}
          MODEL: ${{ vars.HARNESS_MODEL }}
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
          KEY_TEXT: ${{ secrets.HARNESS_SIGNING_KEY }}
        run: |
          export HARNESS_SIGNING_KEY="$RUNNER_TEMP/signing.pem"
          (umask 077; printenv KEY_TEXT > "$HARNESS_SIGNING_KEY")
          bench() {
            sudo --preserve-env=OPENAI_API_KEY,HARNESS_SIGNING_KEY /opt/harness/bin/harness \
              bench suite --model "$MODEL" --strict -j 4 --shard "$SHARD" --out results
          }
          # Status 3 means that errors remain. The same command runs only those again.
          bench || { [ $? -eq 3 ] && bench; }

      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: shard-${{ matrix.shard }}
          path: results
          overwrite: true

  gate:
    needs: shard
    # A skipped job would satisfy a required check, so this one runs, and fails, after a bad shard.
    if: ${{ always() }}
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - name: Install the harness
        run: bash -ec "$INSTALL"

      - uses: actions/download-artifact@v8
        with:
          pattern: shard-*
          path: shards

      - name: Merge the shards and apply the gate
        run: /opt/harness/bin/harness merge shards/* --out results --min-pass-rate 0.8

      - name: Show the summary
        if: ${{ !cancelled() && hashFiles('results/summary.md') != '' }}
        run: cat results/summary.md >> "$GITHUB_STEP_SUMMARY"

      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: results
          path: results
          overwrite: true
