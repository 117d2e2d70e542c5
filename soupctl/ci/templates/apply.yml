name: soupctl apply

on:
  push:
    branches: [__FILTER__]
  workflow_dispatch:
    inputs:
      pin:
        description: To pin the environment first, say why.

permissions:
  contents: write
  # if github
  id-token: write  # For keyless signing, and the AWS role.
  # end
  pull-requests: write  # This and the next are for the lockfile's pull request.
  statuses: write
  # if ghcr
  packages: write
  # end

concurrency:
  group: soupctl-apply
  cancel-in-progress: false

jobs:
  apply:
    runs-on: __RUNNER__
    timeout-minutes: 360  # Keep `--stop-after` half an hour below it.
    steps:
      - uses: actions/checkout@v5
        with:
          ref: __BRANCH__  # Its tip, and not the commit that this run was queued for.
          # if gitea
          token: ${{ secrets.SOUPCTL_FORGE_TOKEN }}
          # end
      - uses: __ACTION__
        with:
          source: __SOURCE__
          version: __VERSION__
          token: ${{ secrets.SOUPCTL_SOURCE_TOKEN }}
          directory: __DIRECTORY__
          train: __TRAIN__
          pin: ${{ inputs.pin }}
      # if github
      - uses: aws-actions/configure-aws-credentials@v5
        if: vars.AWS_ROLE_ARN
        with:
          role-to-assume: ${{ vars.AWS_ROLE_ARN }}
          aws-region: ${{ vars.AWS_REGION }}
          role-duration-seconds: 21600
      # end
      # if ghcr
      - uses: docker/login-action@v3
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      # end
      - run: soupctl ci apply --pin "$PIN" --stop-after 330
        working-directory: __DIRECTORY__
        env:
          PIN: ${{ inputs.pin }}
