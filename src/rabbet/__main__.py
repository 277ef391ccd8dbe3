from rabbet.cli.main import main

raise SystemExit(main())
