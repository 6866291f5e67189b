"""Puts every installed PettingZoo and MPE environment through start-up's checks and random play.

python -m benchmarks.environment.sound_games > now.txt
PYTHONPATH=path/to/other/commit python -m benchmarks.environment.sound_games > then.txt

A line's digest covers every turn, reward and ending, so equal digests mean equal training data.
The seconds are those of the probe. It exits with 1 if an environment that can be made is refused.
"""

import argparse
import contextlib
import pkgutil
import sys
import time
import warnings
import zlib

import mpe2  # noqa: F401 - registers its environments
import pettingzoo

from tfrl.commands.startup import contract, preflight
from tfrl.environment.multi_agent.turns import TURN
from tfrl.environment.probe import describe, play_randomly
from tfrl.environment.stepping.parts import open_runner
from tfrl.environment.supervisor import FAULTS, Supervisor
from tfrl.runs.settings.resolve import resolve
from tfrl.system.errors import last_line


def entry_points(part: str) -> dict[str, str]:
    """By form and id, each as module:function, which commits without the registry's ids take."""
    found = {}
    registries = {"aec": pettingzoo.aec_registry, "parallel": pettingzoo.parallel_registry}
    for form, registry in registries.items():
        for name, entry in registry.items():
            module = name.replace("mpe/", "mpe2.").replace("-v", "_v")
            function = "env" if form == "aec" else "parallel_env"
            is_named = isinstance(entry.entry_point, str)
            found[f"{name} {form}"] = entry.entry_point if is_named else f"{module}:{function}"
    return {name: found[name] for name in sorted(found) if part in name}


def digest_of_play(spec, turns: int) -> str:
    digest = episodes = played = 0
    with contextlib.closing(open_runner(spec, spec.config.env_type)) as runner:
        while played < turns:
            for result in play_randomly(runner, episodes, turns - played):
                events = result and runner.events
                left = sorted(events.departures) if events else []
                endings = [(each.agent, each.reward, each.observation is None) for each in left]
                seen = runner.observation[TURN].tolist(), endings, result and result.truncated
                digest = zlib.crc32(repr(seen).encode(), digest)
                played += result is not None
            episodes += 1
    return f"{episodes:4} episodes, digest {digest:08x}"


def examine(env_type: str, turns: int) -> str:
    config = resolve({"env_type": env_type}).config
    start = time.perf_counter()
    spec = describe(config.environment, "float32")
    seconds = time.perf_counter() - start
    preflight.check_compatible(config, spec)
    neighbours = contract.training_neighbours(config)
    spec, findings = contract.examine(spec, neighbours, Supervisor(config.environment))
    if fault := contract.training_faults(config, spec):
        config.environment.refuse(fault)
    contract.report(spec, findings)
    kind = "rated" if spec.roster.is_zero_sum else "by return"
    return f"{digest_of_play(spec, turns)}, {kind:9} {seconds:5.1f} s"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", nargs="?", default="", help="only the ids that hold this")
    parser.add_argument("--turns", type=int, default=1000, help="of random play in each")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    refused = 0
    for name, env_type in entry_points(arguments.part).items():
        try:
            pkgutil.resolve_name(env_type)().close()
        except Exception as error:
            print(f"{name:50} cannot be made here: {last_line(error)}")
            continue
        try:
            print(f"{name:50} {examine(env_type, arguments.turns)}", flush=True)
        except FAULTS as error:
            print(f"{name:50} REFUSED: {last_line(error)} {error.__cause__ or ''}", flush=True)
            refused += 1
    return 1 if refused else 0


if __name__ == "__main__":
    sys.exit(main())
