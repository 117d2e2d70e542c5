name: soupctl apply

on:
  push:
    branches: [__BRANCH__]
  workflow_dispatch:
    inputs:
      pin:
        description: To pin the environment first, say why.

permissions:
  contents: write
  id-token: write

concurrency:
  group: soupctl-apply
  cancel-in-progress: false

jobs:
  apply:
    runs-on: __RUNNER__
    steps:
      - uses: actions/checkout@v5
        with:
          ref: __BRANCH__  # Its tip, and not the commit that this run was queued for.
      - uses: ./.github/actions/soupctl
        with:
          source: __SOURCE__
          version: __VERSION__
          directory: __DIRECTORY__
          train: __TRAIN__
      - run: soupctl ci apply --pin "$PIN"
        working-directory: __DIRECTORY__
        env:
          PIN: ${{ inputs.pin }}
          SOUPCTL_SIGNING_KEY: ${{ secrets.SOUPCTL_SIGNING_KEY }}
          SOUPCTL_SIGNING_PASSWORD: ${{ secrets.SOUPCTL_SIGNING_PASSWORD }}
          AWS_ACCESS_KEY_ID: ${{ secrets.AWS_ACCESS_KEY_ID }}
          AWS_SECRET_ACCESS_KEY: ${{ secrets.AWS_SECRET_ACCESS_KEY }}
          AWS_REGION: ${{ vars.AWS_REGION }}
          AWS_ENDPOINT_URL: ${{ vars.AWS_ENDPOINT_URL }}
          HF_TOKEN: ${{ secrets.HF_TOKEN }}
