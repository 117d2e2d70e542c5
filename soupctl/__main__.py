from soupctl.cli import main

raise SystemExit(main())
