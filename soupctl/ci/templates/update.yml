name: soupctl update

on:
  schedule:
    - cron: "43 4 * * 1"
  workflow_dispatch:

permissions:
  contents: write
  id-token: write  # For the AWS role.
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
          fetch-depth: 0  # With the lock's branch.
      - uses: ./.github/actions/soupctl
        with:
          source: __SOURCE__
          version: __VERSION__
          token: ${{ secrets.SOUPCTL_SOURCE_TOKEN }}
      - uses: aws-actions/configure-aws-credentials@v5
        if: vars.AWS_ROLE_ARN
        with:
          role-to-assume: ${{ vars.AWS_ROLE_ARN }}
          aws-region: ${{ vars.AWS_REGION }}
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
          GITHUB_TOKEN: ${{ github.token }}
          AWS_ACCESS_KEY_ID: ${{ env.AWS_ACCESS_KEY_ID || secrets.AWS_ACCESS_KEY_ID }}
          AWS_SECRET_ACCESS_KEY: ${{ env.AWS_SECRET_ACCESS_KEY || secrets.AWS_SECRET_ACCESS_KEY }}
          AWS_REGION: ${{ env.AWS_REGION || vars.AWS_REGION }}
          AWS_ENDPOINT_URL: ${{ env.AWS_ENDPOINT_URL || vars.AWS_ENDPOINT_URL }}
          HF_TOKEN: ${{ secrets.HF_TOKEN }}
