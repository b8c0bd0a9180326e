# An agent works on this repository, and leaves a patch and a page to review. Copy this file to
# .github/workflows/agent.yml, set TEST and SETUP below, and start it from the Actions tab.
# docs/reviewing.md explains the two artifacts.
#
# Variables: HARNESS_SOURCE, what pip installs the harness from, such as git+URL@COMMIT
#            HARNESS_MODEL, such as openai/NAME
#            HARNESS_RECIPIENT, a public key from `age-keygen`, or an SSH public key
# Secrets:   OPENAI_API_KEY
name: agent

on:
  workflow_dispatch:
    inputs:
      prompt:
        description: What the agent should do
        required: true

permissions:
  contents: read

env:
  SETUP: python3 -m venv .venv && .venv/bin/pip install --editable . pytest
  TEST: .venv/bin/python -m pytest

jobs:
  agent:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v6
        with:
          # The agent can read all of the workspace, so the job's token must not lie in it.
          persist-credentials: false

      - name: Install the harness
        env:
          HARNESS_SOURCE: ${{ vars.HARNESS_SOURCE }}
        run: |
          sudo apt-get -qq update
          sudo apt-get -qq install -y gcc libcap-dev python3-dev python3-venv
          sudo python3 -m venv /opt/harness
          sudo /opt/harness/bin/pip install --quiet "$HARNESS_SOURCE"

      - name: Run the agent
        env:
          # The prompt goes through a variable, so that the shell never reads it as code.
          PROMPT: ${{ inputs.prompt }}
          MODEL: ${{ vars.HARNESS_MODEL }}
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
        run: |
          sudo --preserve-env=OPENAI_API_KEY /opt/harness/bin/harness run \
            --workspace . --prompt "$PROMPT" --test "$TEST" --model "$MODEL" \
            --set environment.setup="$SETUP" --set environment.setup_network=public \
            --set limits.wall_s=3600 --strict --out "$RUNNER_TEMP/receipt"

      - name: Show the summary
        if: ${{ !cancelled() }}
        run: /opt/harness/bin/harness show "$RUNNER_TEMP/receipt" --markdown >> "$GITHUB_STEP_SUMMARY"

      - name: Encrypt the sealed store
        if: ${{ !cancelled() }}
        env:
          RECIPIENT: ${{ vars.HARNESS_RECIPIENT }}
        run: |
          sudo /opt/harness/bin/harness pack "$RUNNER_TEMP/receipt" \
            --to "$RECIPIENT" --out "$RUNNER_TEMP/sealed.age"

      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: receipt
          path: ${{ runner.temp }}/receipt
          overwrite: true

      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: sealed
          path: ${{ runner.temp }}/sealed.age
          overwrite: true
