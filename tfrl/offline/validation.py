"""Validates checkpoints by their estimates, on a part of the log that the test does not use."""

from tfrl.algorithms.acting.agent import Agent
from tfrl.evaluation.tester import Showing
from tfrl.experience.log import Log, Part
from tfrl.offline.estimation.estimator import UNKNOWN, Estimate, Estimator
from tfrl.offline.estimation.evidence import Evidence
from tfrl.offline.estimation.proposals import write_proposals
from tfrl.runs.checkpoints import Checkpoint
from tfrl.runs.folder import RunFolder
from tfrl.training.validation import Judge, Playing, Statistics

_FIT_COUNT = 4


class LogValidator:
    def __init__(self, log: Log, folder: RunFolder, is_wanted: bool, agent: Agent) -> None:
        """agent: a spare one, which takes each checkpoint's weights."""
        self._folder, self._agent, config = folder, agent, agent.config
        evidence = Evidence(log, Part.VALIDATION, agent.spec, config.returns.gamma)
        self._estimator = Estimator(evidence, _FIT_COUNT, config.run.seed, config.run.compilation)
        self._is_wanted = is_wanted and len(evidence.rows) > 0

    def begin(self, checkpoint: Checkpoint, showing: Showing) -> None:
        """It waits for nothing."""

    def validate(
        self,
        checkpoint: Checkpoint,
        showing: Showing,
        is_last: bool,
        begun: Playing | None,
        judge: Judge,
    ) -> Statistics:
        if not self._is_wanted:
            return {}
        self._agent.load(checkpoint.weights)
        evidence = self._estimator.evidence
        proposed = evidence.proposals(self._agent.actor(critic=False))
        found = self._estimator.estimate(proposed)
        about = {"source": "validation", "step": checkpoint.global_step}
        write_proposals(self._folder, evidence, proposed, found, about)
        if statistics := statistics_of(found):
            judge(statistics, [])
        return statistics


def statistics_of(found: Estimate) -> Statistics:
    """Where the log cannot tell, they hold no estimate, and `lower_bound` no gain."""
    if "logged" not in found:
        return {}
    is_known, low = found["verdict"] != UNKNOWN, found["gain_low"]
    statistics = {name: found[name] for name in ("logged", "check", "outside_share")}
    statistics["lower_bound"] = found["logged"] + (low if is_known else min(low, 0))
    return statistics | ({"extrinsic_reward": found["estimate"]} if is_known else {})
