"""How an algorithm declares networks of its own. docs/extending_toolkit.md is the guide.

A declaration holds no weights. So it is checked before TensorFlow loads, and the same object runs
in a graph, in NumPy and in a worker process.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np

from tfrl.environment.groups import Group, plan_groups
from tfrl.environment.spec import EnvironmentSpec
from tfrl.system.errors import UserError

NORMALIZATIONS = ("none", "layer", "batch", "hyperspherical")
SUPPORT = np.linspace(-5.0, 5.0, 101)
"""The returns that a hyperspherical estimator tells apart, in units of the normalised reward."""


class NumpyOps:
    """NumPy's functions, under TensorFlow's names where the two differ."""

    concat, gather = staticmethod(np.concatenate), staticmethod(np.take)
    reduce_max, reduce_min = staticmethod(np.max), staticmethod(np.min)
    reduce_sum, reduce_mean = staticmethod(np.sum), staticmethod(np.mean)

    def __getattr__(self, name: str) -> Any:
        setattr(self, name, found := getattr(np, name))
        return found


NUMPY = NumpyOps()


class View(Protocol):
    """N observations, with what the agent remembers at each, as estimators take them."""

    ops: Any
    """TensorFlow, or NumPy under the same names."""
    mask: Any
    """Bool [N, logits]: the legal options. None without masks."""

    def run(self, estimator: Estimator, action: Any, batch_moments: bool) -> Any: ...


class Estimator(NamedTuple):
    """One actor or critic: from an observation, and perhaps an action, to `size` numbers."""

    name: str
    size: int
    action_size: int = 0
    gain: float = 0.1
    normalization: str = "none"
    has_excess: bool = False
    has_joint_layer: bool = False
    has_options: bool = False
    """Its outputs begin with one for each option, so that those of a set can be its entities'."""
    group: Group | None = None
    original: Estimator | None = None
    """Set in a target network: the estimator that it follows."""

    def __call__(self, view: View, action: Any = None, batch_moments: bool = False) -> Any:
        """The outputs [N, size], for action [N, action_size].

        batch_moments: batch normalisation uses these N rows' moments, and learns from them.
        """
        return view.run(self, action, batch_moments)

    def distribution(self, view: Any, action: Any = None) -> tuple[Any, Any]:
        """If hyperspherical: logits [N, atoms] over `SUPPORT`, and the output's excess [N, 1] over
        their mean.
        """
        return view.distribution(self, action)

    @property
    def side(self) -> str:
        """actor or critic."""
        return (self.original or self).name.partition("/")[0]

    def shares_core_with(self, other: Estimator) -> bool:
        """With memory, the estimators of one side that see the same have one recurrent core."""
        are_alike = self.side == other.side and bool(self.original) == bool(other.original)
        return are_alike and self.group is other.group


class NetworkMaker:
    """What `Networks.__init__` is given: one policy's task, and the means to declare estimators."""

    def __init__(
        self, name: str, settings: Mapping[str, Any], spec: EnvironmentSpec, is_dense: bool
    ) -> None:
        self.name, self.settings, self.actions, self._spec = name, settings, spec.actions, spec
        self.dtype = spec.observations.float_type
        self.is_dense = is_dense
        """Whether all inputs are vectors: no set, and none for convolutions or a user's layer."""
        self.estimators: dict[str, Estimator] = {}

    def estimator(self, name: str, size: int, **options: Any) -> Estimator:
        """Declares an estimator. options: its other fields."""
        declared = Estimator(name, size, **options)
        if not re.fullmatch(r"(actor|critic)(/\w+)+", name):
            raise UserError(f"Name an estimator as in actor/policy or critic/q, not {name!r}.")
        if declared.normalization not in NORMALIZATIONS:
            raise UserError(f"{name}: normalization is one of {', '.join(NORMALIZATIONS)}.")
        if declared.normalization == "hyperspherical" and (size != 1 or not self.is_dense):
            raise UserError(
                "Hyperspherical critics need vector inputs, and have one output. Use "
                "--network_configuration=mlp, or --critic_normalization=none."
            )
        return self._add(declared)

    def target(self, original: Estimator) -> Estimator:
        """Declares a copy that no gradient trains, and that `update_targets` moves."""
        name = f"target/{original.name.partition('/')[2]}"
        if name in self.estimators and self.estimators[name].side != original.side:
            name = f"target/{original.name}"
        return self._add(original._replace(name=name, original=original))

    def groups(self, labels: tuple[int, ...]) -> list[Group]:
        """The inputs, actions and rewards of each group of --agent_groups."""
        groups = plan_groups(labels, self._spec)
        if len(groups) > 1 and not self.is_dense:
            raise UserError("--agent_groups needs vector inputs. Use --network_configuration=mlp.")
        return groups

    def _add(self, estimator: Estimator) -> Estimator:
        if self.estimators.setdefault(estimator.name, estimator) is not estimator:
            raise UserError(f"Two estimators are called {estimator.name}.")
        return estimator


class Networks:
    """An algorithm's own networks. Name the subclass as the algorithm's `network_type`.

    Write `policy` and `value` with `view.ops`, since acting runs them in NumPy where it can.
    """

    description = "networks of the algorithm's own"
    """For `tfrl check`."""

    def __init__(self, make: NetworkMaker) -> None:
        """Declares the estimators. To refuse a task, raise `UserError`."""

    def policy(self, view: View) -> Any:
        """[N, logits + 2 * numbers]: the logits, the means, then the log standard deviations."""
        raise NotImplementedError

    def value(self, view: View, policy: Any) -> Any:
        """[N, 1]: the observations' values under that policy, for statistics and pictures."""
        raise NotImplementedError


class Declaration:
    """One policy's `Networks`, tried on blank data, with the estimators that each part runs."""

    def __init__(self, kind: type[Networks], make: NetworkMaker) -> None:
        self.networks, self.estimators = kind(make), make.estimators
        # The first target of a side copies the core too, so its original must hold that.
        followed = [each.original for each in self.estimators.values() if each.original]
        holders = [*followed, *self.estimators.values()]
        self.core_owners = {
            name: next(filter(each.shares_core_with, holders)).name
            for name, each in self.estimators.items()
        }
        """For each estimator, the one that holds its recurrent core, if the agent has memory."""
        actions, trial = make.actions, _Trial(make.dtype)
        width = actions.logit_count + 2 * actions.number_count
        policy = _checked("policy", self.networks.policy(trial), width)
        self.acting = list(dict.fromkeys(trial.names))
        if actions.named_pointers and not any(self.estimators[k].has_options for k in self.acting):
            raise UserError(
                f"{make.name} cannot choose among entities. Declare the estimator that gives its "
                "logits with has_options=True, or use PPO or DQN."
            )
        _checked("value", self.networks.value(trial, policy), 1)
        self.valuing = list(dict.fromkeys(trial.names))
        """Those that `policy` and `value` run between them."""

    @property
    def remembering(self) -> list[str]:
        """The estimators whose cores make up the recurrent state. Targets start from theirs."""
        owners = dict.fromkeys(self.core_owners.values())
        return [name for name in owners if not self.estimators[name].original]


class _Trial:
    """A `View` that gives zeros, and notes which estimators were run."""

    ROWS = 3
    ops, mask = NUMPY, None

    def __init__(self, dtype: str) -> None:
        self._dtype = dtype
        self.names: list[str] = []

    def run(self, estimator: Estimator, action: Any, batch_moments: bool) -> np.ndarray:
        self.names.append(estimator.name)
        return np.zeros((self.ROWS, estimator.size), self._dtype)


def _checked(method: str, result: Any, width: int) -> np.ndarray:
    if not isinstance(result, np.ndarray) or result.shape != (_Trial.ROWS, width):
        raise UserError(
            f"{method}() must give [N, {width}], computed with view.ops. For N = {_Trial.ROWS} it "
            f"gave a {type(result).__name__} of the shape {np.shape(result)}."
        )
    return result
