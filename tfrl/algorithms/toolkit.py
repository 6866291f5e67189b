"""Everything that an algorithm may import from tfrl. docs/extending.md describes each name.

`tf` and `keras` are imported when first used, so that flags are checked without waiting for them.
"""

from tfrl.algorithms.base import Algorithm, Settings
from tfrl.algorithms.component import Losses
from tfrl.algorithms.learning.minibatch import Minibatch
from tfrl.algorithms.learning.transitions import TransitionMinibatch
from tfrl.algorithms.ops.losses import (
    ppo_policy_loss,
    pvo_value_loss,
    vanilla_policy_loss,
    vanilla_value_loss,
)
from tfrl.algorithms.ops.q_losses import (
    attention_loss,
    attention_weights,
    huber,
    projected,
    smoothed,
)
from tfrl.algorithms.ops.schedules import decay_of, progress_of
from tfrl.environment.stepping.exploration import (
    AdditiveNoise,
    EpsilonGreedy,
    NoiseSettings,
    PolicyNoise,
)
from tfrl.networks.distribution import by_choice, squashed_sample
from tfrl.networks.estimators.declaration import SUPPORT, Estimator, NetworkMaker, Networks, View
from tfrl.spaces.actions import MASKED_LOGIT, ActionSpec, CategoricalHead, PolicyForm
from tfrl.system.errors import UserError
from tfrl.system.lazy import keras, tf
