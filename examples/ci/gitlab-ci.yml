# The loop on GitLab. Set these under Settings > CI/CD > Variables:
#   SOUPCTL_SOURCE   where pip gets soupctl, as git+https://HOST/PATH@COMMIT
#   AWS_*            for the shared store (protected)
#   SOUPCTL_SIGNING_KEY   the private key, as a variable of type File (protected)
# Allow the job token to push to the repository, and add a pipeline schedule for drift.
# If the branch is protected, the lock waits on `soupctl/lock`: merge that when it suits you.
variables:
  GIT_DEPTH: 0

default:
  image: python:3.11  # Make it the locked one: `soupctl env export --python`.
  before_script:
    - pip install --quiet "soupctl @ $SOUPCTL_SOURCE"

plan:
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  script:
    - soupctl ci lock --branch "$CI_MERGE_REQUEST_TARGET_BRANCH_NAME"
    - soupctl plan --no-refresh --since "$CI_MERGE_REQUEST_DIFF_BASE_SHA" -o markdown >plan.md
  after_script:
    - cat plan.md
  artifacts: {paths: [plan.md], expose_as: plan, when: always}

apply:
  rules:
    - if: $CI_PIPELINE_SOURCE == "push" && $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  resource_group: soupctl
  timeout: 3h  # Keep `--stop-after` half an hour below it.
  script:
    - git fetch origin "$CI_COMMIT_BRANCH" && git checkout -B "$CI_COMMIT_BRANCH" FETCH_HEAD
    - soupctl ci lock
    - extras=$(soupctl ci requirements .git/requirements.txt | sed -n 's/^extras=//p')
    - pip install --quiet -r .git/requirements.txt "soupctl[$extras] @ $SOUPCTL_SOURCE"
    - soupctl ci apply --stop-after 150

drift:
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule"
  script:
    - soupctl ci lock --branch "$CI_COMMIT_BRANCH"
    - soupctl drift
