"""The flags of train.py and test.py. They are made from tfrl/runs/settings/schema.py."""

from tfrl.cli.flags import test_flags, train_flags

TRAIN = train_flags()
TEST = test_flags()
