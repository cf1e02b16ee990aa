# Copy this to .github/workflows/answers.yml.
name: Answers
on:
  pull_request:
  push:
    branches: [main] # fills the cache that every pull request starts from

permissions:
  contents: read

concurrency: answers-${{ github.ref }}

jobs:
  judge:
    # Pull requests from forks are given no secrets, so they cannot be judged.
    if: github.event_name == 'push' || github.event.pull_request.head.repo.full_name == github.repository
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install your application and Venire
        run: pip install -r requirements.txt

      # A cache cannot be changed, so each run saves a new one and starts from the latest.
      - name: Restore the verdicts that are paid for
        uses: actions/cache/restore@v4
        with:
          path: .venire
          key: venire-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: venire-

      - name: Answer the test questions
        id: answers
        run: python answer.py

      - name: Hold the pass rates to their floors
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
        run: >-
          venire score answers.jsonl --trial --max-usd 0.50
          --fail-under 0.8 --fail-under code-output-nonempty=1
          --junit score.xml --markdown "$GITHUB_STEP_SUMMARY"

      - name: Compare with the baseline
        if: ${{ !cancelled() && steps.answers.outcome == 'success' }}
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
        run: >-
          venire compare baseline.jsonl answers.jsonl --max-usd 0.50
          --junit compare.xml --markdown "$GITHUB_STEP_SUMMARY"

      - name: Keep the verdicts, after a failed gate too
        if: always()
        uses: actions/cache/save@v4
        with:
          path: .venire
          key: venire-${{ github.run_id }}-${{ github.run_attempt }}

      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: junit-${{ github.run_attempt }}
          path: |
            score.xml
            compare.xml
