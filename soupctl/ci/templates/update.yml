name: soupctl update

on:
  schedule:
    - cron: "43 4 * * 1"
  workflow_dispatch:

permissions:
  contents: write
  # if github
  id-token: write  # For the AWS role.
  # end
  pull-requests: write
  statuses: write
  # if ghcr
  packages: read
  # end

concurrency:
  group: soupctl-update

jobs:
  update:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
        with:
          ref: __BRANCH__
          fetch-depth: 0  # With the lockfile's branch.
          # if gitea
          token: ${{ secrets.SOUPCTL_FORGE_TOKEN }}
          # end
      - uses: __ACTION__
        with:
          source: __SOURCE__
          version: __VERSION__
          token: ${{ secrets.SOUPCTL_SOURCE_TOKEN }}
      # if github
      - uses: aws-actions/configure-aws-credentials@v5
        if: vars.AWS_ROLE_ARN
        with:
          role-to-assume: ${{ vars.AWS_ROLE_ARN }}
          aws-region: ${{ vars.AWS_REGION }}
      # end
      # if ghcr
      - uses: docker/login-action@v3
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      # end
      - run: soupctl ci update
        working-directory: __DIRECTORY__
        env:
