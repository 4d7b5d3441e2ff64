# Tests each pull request of a kernel tree on an ABACI server. Copy this file to .github/workflows/.
#
# The runner needs the `abaci` command. The user of ABACI_TOKEN must be in the server's `series_senders`.
# GitHub gives no secrets to a pull request from a fork, so this job skips those.
name: ABACI
on: pull_request

permissions:
  actions: read
  contents: read
  security-events: write

jobs:
  series:
    if: github.event.pull_request.head.repo.full_name == github.repository
    runs-on: self-hosted
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          ref: ${{ github.event.pull_request.head.sha }}
          fetch-depth: 0
      - name: Test the series
        env:
          ABACI_SERVER: ${{ vars.ABACI_SERVER }}
          ABACI_TOKEN: ${{ secrets.ABACI_TOKEN }}
          BASE: ${{ github.event.pull_request.base.sha }}
          NUMBER: ${{ github.event.pull_request.number }}
        # The output names the bugs of the base too, so only an error goes to the job's log.
        run: |
          abaci run --repo prod --pull-request "$NUMBER" --exit-code --sarif abaci.sarif \
            --series "$BASE..HEAD" > abaci.log 2>&1 || status=$?
          grep -E '^(error| cure):' abaci.log || true
          exit "${status:-0}"
      - if: always()
        uses: github/codeql-action/upload-sarif@v3
        with:
          sarif_file: abaci.sarif
