"""The loop in CI: a plan on each pull request, an apply on merge, and drift in cron."""
