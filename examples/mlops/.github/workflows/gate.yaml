name: Evaluation gate
on:
  pull_request:
  workflow_dispatch:
    inputs:
      model:
        description: The candidate, as a Hub id. Default is the Makefile's MODEL.
permissions:
  contents: read
jobs:
  gate:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with: {python-version: "3.14"}
      # The repository variable holds a wheel's or a git URL.
      - run: pip install "lighteval-batch[transformers] @ $SOURCE"
        env: {SOURCE: "${{ vars.LIGHTEVAL_BATCH_SOURCE }}"}
      # With the answers cached, the baseline costs only its scoring.
      - uses: actions/cache@v6
        with:
          path: ~/.cache/huggingface
          key: predictions-${{ github.run_id }}
          restore-keys: predictions-
      - run: make baseline
      - run: env ${CANDIDATE:+"MODEL=$CANDIDATE"} make gate
        env: {CANDIDATE: "${{ inputs.model }}"}
      - if: ${{ !cancelled() }}
        run: make summary && cat comparison.md >> "$GITHUB_STEP_SUMMARY"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: evaluation
          path: |
            report.html
            comparison.xml
