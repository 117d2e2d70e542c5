name: Install soupctl
description: Installs soupctl and, for training, the environment that the workspace has locked.

inputs:
  source:
    description: Where pip gets soupctl, such as git+https://HOST/PATH@COMMIT.
    required: true
  version:
    description: The version that the source must give.
    required: true
  token:
    description: For a private git source. It goes to that host and no other.
    default: ""
  directory:
    description: The workspace.
    default: .
  train:
    description: Whether to install the locked Python and training stack.
    default: "false"
  platform:
    description: Whose pin to install. By default, that of the runner's own platform.
    default: ""
  pin:
    description: Set if the environment is about to be pinned, so that any patch of Python will do.
    default: ""

runs:
  using: composite
  steps:
    - uses: actions/setup-python@v6
      with:
        python-version: "3.12"
    - name: Name the install
      id: light
      shell: bash
      env:
        SOURCE: ${{ inputs.source }}
        VERSION: ${{ inputs.version }}
      run: |
        key=$(echo "$SOURCE $VERSION $RUNNER_TEMP $(command -v python) $(python -VV)" | git hash-object --stdin)
        echo "key=soupctl-$RUNNER_OS-$RUNNER_ARCH-$key" >>"$GITHUB_OUTPUT"
        echo "host=$(echo "${SOURCE#git+}" | cut -d/ -f1-3)" >>"$GITHUB_OUTPUT"
        echo "$RUNNER_TEMP/soupctl/bin" >>"$GITHUB_PATH"
    - uses: actions/cache@v4
      id: light-cache
      with:
        path: ${{ runner.temp }}/soupctl
        key: ${{ steps.light.outputs.key }}
    - name: Install soupctl
      if: steps.light-cache.outputs.cache-hit != 'true'
      shell: bash
      env:
        SOURCE: ${{ inputs.source }}
        VERSION: ${{ inputs.version }}
        TOKEN: ${{ inputs.token }}
        GIT_CONFIG_COUNT: 1
        GIT_CONFIG_KEY_0: credential.${{ steps.light.outputs.host }}.helper
        GIT_CONFIG_VALUE_0: '!printf "username=x-access-token\npassword=%s\n" "$TOKEN" #'
      run: |
        python -m venv --without-pip "$RUNNER_TEMP/soupctl"
        pip --python "$RUNNER_TEMP/soupctl" install --quiet "soupctl[cloud,tables] @ $SOURCE" "soupctl==$VERSION"

    - name: Read the locked environment
      id: locked
      if: inputs.train == 'true'
      shell: bash
      working-directory: ${{ inputs.directory }}
      env:
        PLATFORM: ${{ inputs.platform }}
        PIN: ${{ inputs.pin }}
      run: |
        soupctl ci lock
        soupctl ci requirements "$RUNNER_TEMP/requirements.txt" --platform "$PLATFORM" ${PIN:+--repin} >>"$GITHUB_OUTPUT"
    - uses: actions/setup-python@v6
      id: python
      if: inputs.train == 'true'
      continue-on-error: true
      with:
        python-version: ${{ steps.locked.outputs.python }}
    - name: Name the locked environment
      id: stack
      if: inputs.train == 'true'
      shell: bash
      env:
        OUTCOME: ${{ steps.python.outcome }}
        PYTHON: ${{ steps.locked.outputs.python }}
        NAME: ${{ steps.light.outputs.key }} ${{ steps.locked.outputs.extras }}
      run: |
        if [ "$OUTCOME" != success ]; then
          echo "::error::The lockfile pins Python $PYTHON, which this runner is not offered. Start this workflow by hand and give \`pin\` a reason: it then pins the newest patch on offer, and retrains nothing."
          exit 1
        fi
        key=$(echo "$NAME $(python -VV)" | cat - "$RUNNER_TEMP/requirements.txt" | git hash-object --stdin)
        echo "key=soupctl-train-$key" >>"$GITHUB_OUTPUT"
        echo "$RUNNER_TEMP/soupctl-train/bin" >>"$GITHUB_PATH"
    - uses: actions/cache@v4
      id: stack-cache
      if: inputs.train == 'true'
      with:
        path: ${{ runner.temp }}/soupctl-train
        key: ${{ steps.stack.outputs.key }}
    - name: Install the locked environment
      if: inputs.train == 'true' && steps.stack-cache.outputs.cache-hit != 'true'
      shell: bash
      env:
        SOURCE: ${{ inputs.source }}
        EXTRAS: ${{ steps.locked.outputs.extras }}
        TOKEN: ${{ inputs.token }}
        GIT_CONFIG_COUNT: 1
        GIT_CONFIG_KEY_0: credential.${{ steps.light.outputs.host }}.helper
        GIT_CONFIG_VALUE_0: '!printf "username=x-access-token\npassword=%s\n" "$TOKEN" #'
      run: |
        python -m venv --without-pip "$RUNNER_TEMP/soupctl-train"
        pip --python "$RUNNER_TEMP/soupctl-train" install --quiet -r "$RUNNER_TEMP/requirements.txt" "soupctl[$EXTRAS] @ $SOURCE"
