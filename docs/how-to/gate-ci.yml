name: LLM load test

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read
  pull-requests: write

# Two tests at once would measure each other. One more may wait; a third replaces it.
concurrency: llm-load-test

jobs:
  load-test:
    # A fork's pull request gets no secrets.
    if: ${{ !github.event.pull_request.head.repo.fork }}
    runs-on: ubuntu-latest # or a runner of yours that can reach the server
    timeout-minutes: 60
    env:
      BRANCH: ${{ github.head_ref || github.ref_name }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Install
        env:
          PACKAGE: ${{ vars.LOCUST_LLM_PACKAGE }}
        run: pip install "$PACKAGE"

      # Deploy this commit to LLM_HOST here, and wait until it answers.

      - name: Measure, and check the SLO
        env:
          LLM_HOST: ${{ vars.LLM_HOST }}
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
        run: locust-llm run --config locust.conf --host "$LLM_HOST" --label "$BRANCH" --out runs/this

      - name: Fetch the main branch's run, if it had the same settings
        id: main
        if: github.event_name == 'pull_request'
        uses: actions/cache/restore@v4
        with:
          path: runs/main
          key: llm-${{ hashFiles('locust.conf') }}-${{ github.event.pull_request.base.sha }}
          restore-keys: llm-${{ hashFiles('locust.conf') }}-
      - name: Compare with it
        if: steps.main.outputs.cache-matched-key
        run: locust-llm report --config locust.conf runs/main runs/this --out runs/compared

      - name: Post the summary
        if: ${{ !cancelled() && hashFiles('runs/this/summary.md') }}
        env:
          GH_TOKEN: ${{ github.token }}
          PULL_REQUEST: ${{ github.event.pull_request.number }}
        run: |
          if [ -f runs/compared/summary.md ]; then
            cp runs/compared/summary.md comment.md
          else
            { cat runs/this/summary.md; printf '\nNot compared with the main branch.\n'; } > comment.md
          fi
          cat comment.md >> "$GITHUB_STEP_SUMMARY"
          if [ -n "$PULL_REQUEST" ]; then
            gh pr comment "$PULL_REQUEST" --body-file comment.md
          fi
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: llm-load-test
          path: |
            runs
            gates.xml

      - name: Make this run the reference
        if: github.event_name == 'push'
        run: mv runs/this runs/main
      - uses: actions/cache/save@v4
        if: github.event_name == 'push'
        with:
          path: runs/main
          key: llm-${{ hashFiles('locust.conf') }}-${{ github.sha }}
