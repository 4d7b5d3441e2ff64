# Tests each merge request of a kernel tree on an ABACI server. Include this file in .gitlab-ci.yml.
#
# The runner needs the `abaci` command. Set ABACI_SERVER and a masked ABACI_TOKEN as CI/CD variables.
# The user of that token must be in the server's `series_senders`.
abaci:
  stage: test
  timeout: 1h
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  variables:
    GIT_DEPTH: "0"
  script:
    # A pipeline for merged results has a merge checked out, and names the series' own tip.
    - tip=${CI_MERGE_REQUEST_SOURCE_BRANCH_SHA:-$CI_COMMIT_SHA}
    # The output names the bugs of the base too, so only an error goes to the job's log.
    - >-
      abaci run --repo prod --pull-request "$CI_MERGE_REQUEST_IID" --exit-code --junit abaci.xml
      --series "$CI_MERGE_REQUEST_DIFF_BASE_SHA..$tip" > abaci.log 2>&1 || status=$?
    - grep -E '^(error| cure):' abaci.log || true
    - exit "${status:-0}"
  artifacts:
    when: always
    reports:
      junit: abaci.xml
