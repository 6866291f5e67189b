"""The same as `tfrl train`. `--help` lists the flags."""

import sys

import flags
from tfrl.cli.main import run

if __name__ == "__main__":
    sys.exit(run(flags.TRAIN, sys.argv[1:]))
