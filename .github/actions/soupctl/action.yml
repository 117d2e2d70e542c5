name: Install soupctl
description: Installs soupctl and, for training, the environment that the workspace has locked.

inputs:
  source:
    description: Where pip gets soupctl, such as git+https://HOST/PATH@COMMIT.
    required: true
  version:
    description: The version that the source must give.
    required: true
  directory:
    description: The workspace.
    default: .
  train:
    description: Whether to install the locked Python and training stack.
    default: "false"
  platform:
    description: Whose pin to install, where the lock has several.
    default: ""

runs:
  using: composite
  steps:
    - uses: actions/setup-python@v6
      with:
        python-version: "3.12"
    - name: Install soupctl
      shell: bash
      env:
        SOURCE: ${{ inputs.source }}
        VERSION: ${{ inputs.version }}
      run: pip install --quiet "soupctl @ $SOURCE" "soupctl==$VERSION"
    - name: Read the locked environment
      id: locked
      if: inputs.train == 'true'
      shell: bash
      working-directory: ${{ inputs.directory }}
      env:
        PLATFORM: ${{ inputs.platform }}
      run: |
        soupctl env export --platform "$PLATFORM" >"$RUNNER_TEMP/requirements.txt"
        echo "python=$(soupctl env export --platform "$PLATFORM" --python)" >>"$GITHUB_OUTPUT"
    - uses: actions/setup-python@v6
      if: inputs.train == 'true'
      with:
        python-version: ${{ steps.locked.outputs.python }}
    - name: Install the locked environment
      if: inputs.train == 'true'
      shell: bash
      env:
        SOURCE: ${{ inputs.source }}
      run: pip install --quiet -r "$RUNNER_TEMP/requirements.txt" "soupctl[train] @ $SOURCE"
