# The loop on GitLab. Set these under Settings > CI/CD > Variables:
#   SOUPCTL_SOURCE   where pip gets soupctl, as git+https://HOST/PATH@COMMIT
#   AWS_*            for the shared store (protected)
#   SOUPCTL_SIGNING_KEY   the private key, as a variable of type File (protected)
# Allow the job token to push to the repository, and add a pipeline schedule for drift.
default:
  image: python:3.11  # Make it the locked one: `soupctl env export --python`.
  before_script:
    - pip install --quiet "soupctl @ $SOUPCTL_SOURCE"

plan:
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  variables: {GIT_DEPTH: 0}
  script:
    - soupctl plan --no-refresh --since "$CI_MERGE_REQUEST_DIFF_BASE_SHA" -o markdown >plan.md
  after_script:
    - cat plan.md
  artifacts: {paths: [plan.md], expose_as: plan, when: always}

apply:
  rules:
    - if: $CI_PIPELINE_SOURCE == "push" && $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  resource_group: soupctl
  script:
    - git fetch origin "$CI_COMMIT_BRANCH" && git checkout -B "$CI_COMMIT_BRANCH" FETCH_HEAD
    - soupctl env export >/tmp/requirements.txt
    - pip install --quiet -r /tmp/requirements.txt "soupctl[train] @ $SOUPCTL_SOURCE"
    - soupctl ci apply

drift:
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule"
  script:
    - soupctl drift
