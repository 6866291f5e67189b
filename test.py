"""The same as `tfrl test`. `--help` lists the flags."""

import sys

import flags
from tfrl.cli.main import run

if __name__ == "__main__":
    sys.exit(run(flags.TEST, sys.argv[1:]))
