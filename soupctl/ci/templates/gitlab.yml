.soupctl:
  image: __IMAGE__  # The Python that the lockfile pins.
  needs: []
  variables:
    GIT_DEPTH: 0
    SOUPCTL_SOURCE: __SOURCE__
    SOUPCTL_VERSION: __VERSION__
    SOUPCTL_BRANCH: __BRANCH__
    SOUPCTL_DIRECTORY: __DIRECTORY__
  before_script:
    - |
      install() {  # A private source's token goes to that host and no other.
        GIT_CONFIG_COUNT=1 \
        GIT_CONFIG_KEY_0="credential.$(echo "${SOUPCTL_SOURCE#git+}" | cut -d/ -f1-3).helper" \
        GIT_CONFIG_VALUE_0='!printf "username=soupctl\npassword=%s\n" "$SOUPCTL_SOURCE_TOKEN" #' \
        pip install --quiet "$@"
      }
      take_the_tip() {  # With a token that may push, and not the commit that this run was queued for.
        git remote set-url origin "$CI_PROJECT_URL.git"
        git config --replace-all credential.helper ""
        git config "credential.$CI_SERVER_URL.helper" '!printf "username=soupctl\npassword=%s\n" "$GITLAB_TOKEN" #'
        git fetch --quiet origin
        git checkout --quiet -B "$SOUPCTL_BRANCH" "origin/$SOUPCTL_BRANCH"
      }
    - install "soupctl[cloud,tables] @ $SOUPCTL_SOURCE" "soupctl==$SOUPCTL_VERSION"
    - cd "./$SOUPCTL_DIRECTORY"

soupctl-plan:
  extends: .soupctl
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  interruptible: true
  script:
    - git fetch --quiet origin "+refs/heads/*:refs/remotes/origin/*"
    - soupctl ci plan

soupctl-apply:
  extends: .soupctl
  rules:
    - if: $CI_COMMIT_BRANCH == $SOUPCTL_BRANCH && ($CI_PIPELINE_SOURCE == "push" || $CI_PIPELINE_SOURCE == "web")
  # if runner
  tags: [__RUNNER__]
  # end
  resource_group: soupctl-apply
  timeout: 3h  # Keep `--stop-after` half an hour below it.
  id_tokens:
    SIGSTORE_ID_TOKEN: {aud: sigstore}  # For keyless signing.
  script:
    - take_the_tip
    # if train
    - soupctl ci lock
    - requirements=$(mktemp -d)/requirements.txt
    - extras=$(soupctl ci requirements "$requirements" | sed -n 's/^extras=//p')
    - install -r "$requirements" "soupctl[$extras] @ $SOUPCTL_SOURCE"
    # end
    - soupctl ci apply --pin "${SOUPCTL_PIN:-}" --stop-after 150

soupctl-drift:
  extends: .soupctl
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule" && $SOUPCTL_JOB != "update"
  resource_group: soupctl-drift
  script:
    - take_the_tip
    - soupctl ci drift
# if update

soupctl-update:
  extends: .soupctl
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule" && $SOUPCTL_JOB == "update"
  resource_group: soupctl-update
  script:
    - take_the_tip
    - soupctl ci update
# end
