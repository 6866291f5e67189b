import sys

from tfrl.cli.main import main

sys.exit(main())
