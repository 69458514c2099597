from mqrnn.cli import main

raise SystemExit(main())
