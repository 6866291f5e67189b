"""`tfrl test` without an environment: estimates a checkpoint's reward from the run's log."""

import math
from typing import Any

from tfrl.algorithms.acting.agent import Agent
from tfrl.algorithms.acting.compiler import load_tensorflow, make_compiler
from tfrl.commands.startup.same_task import check_same_demonstrations
from tfrl.config.commands import TesterConfig
from tfrl.environment.supervisor import Supervisor
from tfrl.experience.log import HELD_OUT, Part
from tfrl.offline.estimation import estimator
from tfrl.offline.estimation.evidence import Evidence
from tfrl.offline.estimation.proposals import write_proposals
from tfrl.offline.reading.source import log_of_run
from tfrl.offline.validation import statistics_of
from tfrl.report.recording import write_report
from tfrl.runs.checkpoints import Checkpoint, describe_choice
from tfrl.runs.folder import RunFolder
from tfrl.runs.settings.named_code import check_code_is_trusted
from tfrl.runs.settings.schema import TrainConfig
from tfrl.runs.test_log import TestLog, TestSettings
from tfrl.system.errors import UserError
from tfrl.system.messages import log

_FOR_EPISODES = (
    "episode_count",
    "episode_step_cap",
    "episode_seed",
    "baselines",
    "opponent",
    "env_kwargs",
)


def estimate_run(
    folder: RunFolder,
    config: TrainConfig,
    options: TesterConfig,
    checkpoint: Checkpoint,
    supervisor: Supervisor,
) -> dict[str, Any]:
    """Returns the test's line of statistics. Its reward is NaN where the log cannot tell."""
    given = [name for name in _FOR_EPISODES if getattr(options, name) not in (None, (), {})]
    for name in (*given, *["nogreedy"] * (not options.greedy)):
        raise UserError(
            f"--{name} is for playing episodes, and this run has only a log. Add --env_type."
        )
    if not folder.log.exists():
        code = {"reward_function": config.offline.reward_function}
        check_code_is_trusted(folder, code, options.trust_code)
        check_same_demonstrations(folder, config, is_finished=True)
    data, spec = log_of_run(folder, config, lambda: supervisor.is_stopping)
    # Validation has had no say in which checkpoint is the latest, so its part may serve too.
    part = HELD_OUT if options.checkpoint == "latest" else Part.TEST
    evidence, step = Evidence(data, part, spec, config.returns.gamma), checkpoint.global_step
    if not len(evidence.rows):
        raise UserError(
            "This run has learned from its whole log. Train with a --held_out_share, or add "
            "--env_type."
        )
    log.info(f"Testing {describe_choice(options.checkpoint, folder, step)}, on {config.task_name}")
    log.info(
        f"  By fitted Q evaluation, on {evidence.is_decision.sum():,} decisions never learned from"
    )
    load_tensorflow(config.agent, spec)
    agent = Agent(config.agent, spec, make_compiler(config.agent, spec))
    agent.load(checkpoint.weights)
    proposed, seed = evidence.proposals(agent.actor(critic=False)), options.seed
    seed = config.run.seed if seed is None else seed
    found = estimator.Estimator(
        evidence, estimator.FIT_COUNT, seed, config.run.compilation
    ).estimate(proposed)

    write_proposals(folder, evidence, proposed, found, {"source": "test", "step": step})
    stretches = [
        {
            "line": data.lines[start],
            "step": length,
            "logged_reward": data.reward[start:][:length].sum(),
        }
        for start, length in evidence.stretches[["start", "length"]].tolist()
    ]
    record = TestLog(folder, step, TestSettings.of(spec, len(stretches), True, seed, None))
    line = record.write(stretches, statistics_of(found) | {"estimate": found})
    write_report(folder)
    log.info("Result: " + "\n  ".join(estimator.describe_estimate(found)))
    log.info(f"  Report   {folder.report}")
    return {"extrinsic_reward": math.nan} | line
