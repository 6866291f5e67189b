"""TensorFlow and Keras, each imported when it is first used.

The import takes seconds. With these stand-ins, an algorithm's settings and its graphs can share a
file, while `--help`, a mistyped flag and an environment's subprocess never wait for TensorFlow.
"""

from typing import TYPE_CHECKING

from tfrl.system.stand_ins import StandIn
from tfrl.system.tensorflow_setup import import_modules

__all__ = ["keras", "tf"]

if TYPE_CHECKING:
    import keras
    import tensorflow as tf
else:
    keras, tf = StandIn("keras", import_modules), StandIn("tensorflow", import_modules)
