"""A run's spaces.json, so that its policy loads without its environment."""

import contextlib
import json
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from tfrl.environment.multi_agent.probe import game_spec, policy_spaces
from tfrl.environment.multi_agent.roster import PolicySpaces, Roster
from tfrl.environment.spec import EnvironmentSpec, agent_spaces
from tfrl.environment.table_layout import write_layout
from tfrl.runs.columns_file import write_columns
from tfrl.runs.folder import RunFolder
from tfrl.runs.migrations import migrated_spaces
from tfrl.runs.settings.schema import TrainConfig
from tfrl.spaces.entities import MAX_ENTITIES
from tfrl.spaces.pointers import open_ended
from tfrl.system.errors import UserError
from tfrl.system.files import jsonable, write_text


class StoredPolicy(NamedTuple):
    name: str
    observation: spaces.Space
    action: spaces.Space
    mask_source: str | None


class StoredSpaces(NamedTuple):
    """The contents of spaces.json: what a policy needs to know about its environment."""

    policies: list[StoredPolicy]
    agents: dict[str, int]
    """Each agent's index in `policies`. Empty for a lone agent."""
    state: spaces.Space | None
    reward_shape: tuple[int, ...]
    agent_count: int
    masks_force_bits: bool

    def spec(self, config: TrainConfig) -> EnvironmentSpec:
        """Its pointers take sets of any size."""
        own, float_type = config.environment, config.network.parameters_type
        if self.agents:
            read = (policy_spaces(*each[:3], self.state, own, float_type) for each in self.policies)
            policies = tuple(
                each._replace(actions=open_ended(each.actions), mask_source=stored.mask_source)
                for each, stored in zip(read, self.policies, strict=True)
            )
            roster = Roster(tuple(self.agents), tuple(self.agents.values()), policies)
            return config.agent.acting_in(game_spec(own, False, roster))
        _, observation, action, source = self.policies[0]
        observations, actions = agent_spaces(own, observation, action, float_type)
        actions = actions if self.masks_force_bits else actions.with_free_bits()
        parts = observations, open_ended(actions)
        spec = EnvironmentSpec(
            own, False, *parts, source, reward_shape=self.reward_shape, agent_count=self.agent_count
        )
        return config.agent.acting_in(spec)


def write_spaces(folder: RunFolder, spec: EnvironmentSpec) -> None:
    if spec.config.table_layout:
        write_layout(folder.path, spec.config.table_layout)
    if spec.config.columns:
        write_columns(folder, spec.config.columns)
    stored = _describe_policy(spec) | {
        "reward_shape": spec.reward_shape,
        "agent_count": spec.agent_count,
        "masks_force_bits": spec.actions.masks_force_bits,
        "fingerprint": spec.fingerprint,
    }
    if roster := spec.roster:
        state = spec.observations.state_space
        stored["agents"] = dict(zip(roster.agents, roster.policy_of, strict=True))
        stored["state"] = None if state is None else describe_space(state)
        stored["policies"] = [{"name": p.name} | _describe_policy(p) for p in roster.policies]
    write_text(folder.spaces, json.dumps(stored) + "\n")


def _describe_policy(own: EnvironmentSpec | PolicySpaces) -> dict[str, Any]:
    return {
        "observation": describe_space(own.observations.space),
        "action": describe_space(own.actions.space),
        "mask_source": own.mask_source,
    }


def _read_policy(stored: dict[str, Any]) -> StoredPolicy:
    own = build_space(stored["observation"]), build_space(stored["action"])
    return StoredPolicy(stored.get("name", ""), *own, stored["mask_source"])


def read_spaces(folder: RunFolder) -> StoredSpaces:
    path = folder.spaces
    try:
        stored = migrated_spaces(json.loads(path.read_bytes()))
        policies = [_read_policy(each) for each in stored.get("policies", [stored])]
        agents = dict(stored.get("agents", {}))
        if set(agents.values() or [0]) != set(range(len(policies))):
            raise ValueError("The agents do not match the policies.")
        state = build_space(stored["state"]) if stored.get("state") else None
        rest = tuple(stored["reward_shape"]), stored["agent_count"], stored["masks_force_bits"]
        return StoredSpaces(policies, agents, state, *rest)
    except (OSError, ValueError, LookupError, TypeError, AttributeError, AssertionError):
        raise UserError(
            f"{path} is missing or damaged. Restore it; resuming the run also writes it anew."
        ) from None


def agent_called(folder: RunFolder, spec: EnvironmentSpec, name: object) -> str | None:
    """The run's agent of this name, or the first of this policy. A lone agent has no name."""
    if spec.roster:
        return spec.roster.agents[spec.roster.find_agent(name)]
    if name is not None:
        raise UserError(f"The run in {folder} has a single agent, so it has none called '{name}'.")
    return None


def stored_fingerprint(folder: RunFolder) -> str:
    """The `EnvironmentSpec.fingerprint` of the run's environment. Empty if it is not known."""
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        return migrated_spaces(json.loads(folder.spaces.read_bytes()))["fingerprint"]
    return ""


def check_spaces_of_run(
    folder: RunFolder, config: TrainConfig, spec: EnvironmentSpec, remedy: str
) -> None:
    """As `check_same_spaces`, against those of the run. A lost spaces.json decides nothing."""
    try:
        trained = read_spaces(folder).spec(config)
    except UserError:
        return
    check_same_spaces(trained, spec, remedy)


def check_same_spaces(
    trained: EnvironmentSpec, spec: EnvironmentSpec, remedy: str, same_agents: bool = False
) -> None:
    """Refuses spaces in which the trained weights would mean something else."""
    before, now = _meaning(trained, same_agents), _meaning(spec, same_agents)
    for part in before | now:
        then, here = (each.get(part, ("missing",)) for each in (before, now))
        if then != here:
            raise UserError(
                f"The environment's spaces differ from those of training: {part} is {here[0]}, "
                f"where it was {then[0]}. {remedy}"
            )


def _meaning(spec: EnvironmentSpec, same_agents: bool) -> dict[str, tuple[Any, ...]]:
    """For each part of the spaces, a description and then anything else that must be equal.

    The bounds of observed numbers are left out, since the network takes numbers as they are.
    """
    if roster := spec.roster:
        parts: dict[str, tuple[Any, ...]] = {}
        if same_agents or len(roster.policies) > 1:
            parts["the list of agents"] = ", ".join(roster.agents), roster.policy_of
        for index in range(len(roster.policies)):
            own = _meaning(spec.of_policy(index), same_agents)
            parts |= {f"{name} of policy {index + 1}": each for name, each in own.items()}
        return parts
    heads = spec.observations.heads
    parts = {}
    for name, layout in spec.observations.layouts.items():
        columns = [(table.names, table.categories) for table in layout.tables]
        parts[f"'{name}'"] = f"a {layout.describe()}", columns
    for head in spec.observations.arrays:
        is_pixels = bool(head.layout) and bool(np.all(head.high == 255))
        has_range = head.kind != "number" or is_pixels
        span = f" from {head.low.min():g} to {head.high.max():g}" if has_range else ""
        bounds = (_pack(head.low), _pack(head.high)) if has_range else ()
        parts[f"'{head.name}'"] = f"{head.kind} {head.shape}{span}", *bounds
    parts["the order of the observation's parts"] = (", ".join(head.name for head in heads),)
    actions = describe_space(open_ended(spec.actions).space)
    text = " ".join(str(build_space(actions)).split())
    if spec.actions.named_pointers:
        text = text.replace(f"Discrete({MAX_ENTITIES}", "Discrete(any")
    parts["the action space"] = text, actions
    parts["the action mask"] = ("given" if spec.mask_source else "missing",)
    if spec.mask_source and not spec.actions.masks_force_bits:
        parts["the action mask"] = ("one entry for each bit that may be set",)
    return parts


def describe_space(space: spaces.Space) -> dict[str, Any]:
    """Converts a Gymnasium space to JSON values. `build_space` is the inverse."""
    if isinstance(space, spaces.Dict):
        parts = [[jsonable(key), describe_space(each)] for key, each in space.spaces.items()]
        return {"kind": "Dict", "parts": parts}
    if isinstance(space, spaces.Tuple):
        return {"kind": "Tuple", "parts": [describe_space(each) for each in space.spaces]}
    if isinstance(space, spaces.Sequence):
        return {"kind": "Sequence", "of": describe_space(space.feature_space), "stack": space.stack}
    if isinstance(space, spaces.Graph):
        edges = None if space.edge_space is None else describe_space(space.edge_space)
        return {"kind": "Graph", "nodes": describe_space(space.node_space), "edges": edges}
    typed = {"shape": jsonable(space.shape), "dtype": str(space.dtype)}
    if isinstance(space, spaces.Box):
        return {"kind": "Box", **typed, "low": _pack(space.low), "high": _pack(space.high)}
    if isinstance(space, spaces.Discrete):
        return {"kind": "Discrete", **typed, "n": int(space.n), "start": int(space.start)}
    if isinstance(space, spaces.MultiDiscrete):
        counts = {"n": _pack(space.nvec), "start": _pack(space.start)}
        return {"kind": "MultiDiscrete", **typed, **counts}
    if isinstance(space, spaces.MultiBinary):
        return {"kind": "MultiBinary", **typed}
    return {"kind": "unused"}


def build_space(stored: dict[str, Any]) -> spaces.Space:
    def array(name: str) -> np.ndarray:
        return np.resize(np.array(stored[name], stored["dtype"]), stored["shape"])

    match stored["kind"]:
        case "Dict":
            return spaces.Dict([(key, build_space(each)) for key, each in stored["parts"]])
        case "Tuple":
            return spaces.Tuple(map(build_space, stored["parts"]))
        case "Sequence":
            return spaces.Sequence(build_space(stored["of"]), stack=stored["stack"])
        case "Graph":
            nodes, edges = (
                each and build_space(each) for each in (stored["nodes"], stored["edges"])
            )
            return spaces.Graph(nodes, edges)
        case "Box":
            return spaces.Box(array("low"), array("high"), dtype=stored["dtype"])
        case "Discrete":
            return spaces.Discrete(stored["n"], start=stored["start"], dtype=stored["dtype"])
        case "MultiDiscrete":
            return spaces.MultiDiscrete(array("n"), stored["dtype"], start=array("start"))
        case "MultiBinary":
            shape = stored["shape"]
            return spaces.MultiBinary(shape[0] if len(shape) == 1 else shape)
        case "unused":
            return spaces.Text(1)  # The network leaves text out.
    raise ValueError(f"No space is called {stored['kind']}.")


def _pack(values: np.ndarray) -> list[Any]:
    """Flattens an array for JSON: one entry if all are equal, and infinities as text."""
    flat = values.ravel()
    kept = flat[:1] if (flat == flat[:1]).all() else flat
    return [each if np.isfinite(each) else str(each) for each in kept.tolist()]
