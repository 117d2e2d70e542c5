name: soupctl plan

# A pull request from a fork gets no secrets. Never change this to pull_request_target.
on:
  pull_request:
  # if github
  merge_group:
  # end

permissions:
  contents: read
  # if github
  id-token: write  # For the AWS role.
  # end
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
    # if github
    env:
      HAS_SECRETS: ${{ github.event_name == 'merge_group' || (github.event.pull_request.head.repo.full_name == github.repository && github.actor != 'dependabot[bot]') }}
    # end
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: __ACTION__
        with:
          source: __SOURCE__
          version: __VERSION__
          token: ${{ secrets.SOUPCTL_SOURCE_TOKEN }}
      # if github
      - uses: aws-actions/configure-aws-credentials@v5
        if: env.HAS_SECRETS == 'true' && vars.AWS_ROLE_ARN
        with:
          role-to-assume: ${{ vars.AWS_READ_ROLE_ARN || vars.AWS_ROLE_ARN }}
          aws-region: ${{ vars.AWS_REGION }}
      # end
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
