from slotcast.main import main

raise SystemExit(main())
