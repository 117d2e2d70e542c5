name: soupctl plan

# GitHub gives a pull request from a fork no secrets. Never change this to pull_request_target.
on:
  pull_request:
  merge_group:

permissions:
  contents: read
  id-token: write  # For the AWS role.
  pull-requests: write
  # if ghcr
  packages: read
  # end

concurrency:
  group: soupctl-plan-${{ github.ref }}
  cancel-in-progress: true

jobs:
  plan:  # The name of the check to require.
    runs-on: ubuntu-latest
    env:
      HAS_SECRETS: ${{ github.event_name == 'merge_group' || (github.event.pull_request.head.repo.full_name == github.repository && github.actor != 'dependabot[bot]') }}
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: ./.github/actions/soupctl
        with:
          source: __SOURCE__
          version: __VERSION__
          token: ${{ secrets.SOUPCTL_SOURCE_TOKEN }}
      - uses: aws-actions/configure-aws-credentials@v5
        if: env.HAS_SECRETS == 'true' && vars.AWS_ROLE_ARN
        with:
          role-to-assume: ${{ vars.AWS_READ_ROLE_ARN || vars.AWS_ROLE_ARN }}
          aws-region: ${{ vars.AWS_REGION }}
      # if ghcr
      - uses: docker/login-action@v3
        if: env.HAS_SECRETS == 'true'
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      # end
      - run: soupctl ci plan
        working-directory: __DIRECTORY__
        env:
          GITHUB_TOKEN: ${{ github.token }}
          AWS_ACCESS_KEY_ID: ${{ env.AWS_ACCESS_KEY_ID || secrets.AWS_ACCESS_KEY_ID }}
          AWS_SECRET_ACCESS_KEY: ${{ env.AWS_SECRET_ACCESS_KEY || secrets.AWS_SECRET_ACCESS_KEY }}
          AWS_REGION: ${{ env.AWS_REGION || vars.AWS_REGION }}
          AWS_ENDPOINT_URL: ${{ env.AWS_ENDPOINT_URL || vars.AWS_ENDPOINT_URL }}
          HF_TOKEN: ${{ secrets.HF_TOKEN }}
