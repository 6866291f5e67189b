"""`LossTerm`, the base class of additions to an algorithm's loss."""

from collections.abc import Mapping

from tfrl.algorithms.component import Component, Losses
from tfrl.algorithms.learning.minibatch import Minibatch

FRESH, REPLAYED = "fresh", "replayed"


class LossTerm(Component):
    """One weighted addition to an algorithm's loss. Choose it with `--loss_terms=file.py:Class`.

    It is made without arguments, and needs only `loss`. docs/extending.md is the guide.
    """

    weight: float = 1.0
    """Multiplies the loss, unless --loss_weights gives another."""
    name: str = ""
    """It is logged as `{name}_loss`. By default MyTerm is my_term."""
    applies_to: tuple[str, ...] = (FRESH, REPLAYED)
    """The kinds of minibatch that it sees."""

    def loss(self, minibatch: Minibatch) -> Losses:
        """Returns the unweighted loss of each decision, [T, B], or a scalar.

        To log more, return a dict that holds it as "loss".
        """
        raise NotImplementedError

    def before_update(self) -> None:
        """Runs in the graph, once before each update's gradient steps."""


class BuiltInTerm(LossTerm):
    """A loss term with options that only tfrl's own need. Without a `name`, it is not logged."""

    partitions: Mapping[str, float | None] = {}
    """Parts of the network that it alone trains, each with its own learning rate if it has one."""
    is_in_logged_loss = True
