from soupctl.cli import start

raise SystemExit(start())
