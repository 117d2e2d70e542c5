name: soupctl plan

# GitHub gives a pull request from a fork no secrets. Never change this to pull_request_target.
on: pull_request

permissions:
  contents: read
  pull-requests: write

concurrency:
  group: soupctl-plan-${{ github.ref }}
  cancel-in-progress: true

jobs:
  plan:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: ./.github/actions/soupctl
        with:
          source: __SOURCE__
          version: __VERSION__
      - run: soupctl ci plan
        working-directory: __DIRECTORY__
        env:
          GITHUB_TOKEN: ${{ github.token }}
          AWS_ACCESS_KEY_ID: ${{ secrets.AWS_ACCESS_KEY_ID }}
          AWS_SECRET_ACCESS_KEY: ${{ secrets.AWS_SECRET_ACCESS_KEY }}
          AWS_REGION: ${{ vars.AWS_REGION }}
          AWS_ENDPOINT_URL: ${{ vars.AWS_ENDPOINT_URL }}
          HF_TOKEN: ${{ secrets.HF_TOKEN }}
