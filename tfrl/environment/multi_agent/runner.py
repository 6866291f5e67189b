"""One PettingZoo environment, stepped turn by turn."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfrl.environment.backends.base import Departure, TurnEvents
from tfrl.environment.contract.values import CHANGED_SPACE, outline
from tfrl.environment.episodes import (
    MAX_EVALUATED_STEPS,
    Ending,
    EpisodeStart,
    MoveResults,
    numeric_fields,
)
from tfrl.environment.multi_agent.adapters import AgentView, Progress, TurnTaking
from tfrl.environment.multi_agent.results import is_reserved, result_statistics, seating_of
from tfrl.environment.multi_agent.roster import Player, blank_heads
from tfrl.environment.multi_agent.turns import TURN, Turn
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.stepping.runner import GOOD_STEP, AgentTurn, EnvRunner, StepResult
from tfrl.spaces import masks
from tfrl.spaces.nesting import pick
from tfrl.spaces.observations import MASK_KEY, Observation, ObservationHead
from tfrl.system import seeds
from tfrl.system.errors import UserError


@dataclass
class _OpenDecision:
    """An agent's latest decision, whose reward is still adding up."""

    move: int
    observation: Observation
    """The one that it was made on, under the agent's own names."""
    follows_rest: bool
    """Whether the agent has been away and come back, at any time before it."""
    reward: float = 0.0
    history: np.ndarray | None = None
    """[1, size]: its own context with the action that it took, under --history_input."""
    rest: AgentView | None = None
    """The view with which the agent went away unflagged, if it has."""
    has_left: bool = False
    last_observation: Observation | None = None
    """Joint, for one that has left by truncation."""
    last_mask: np.ndarray | None = None
    last_raw: Any = None


class GameRunner(EnvRunner):
    """An `EnvRunner` whose step is one agent's decision. `observation` and `mask` are joint ones.

    A step's reward is what the live policy's agents are shown in it, whichever decision earned
    it. `Regrouper` gives each decision its own.
    """

    env: TurnTaking

    def __init__(self, spec: EnvironmentSpec, *arguments: Any, **options: Any) -> None:
        super().__init__(spec, *arguments, **options)
        self.roster = roster = spec.lineup
        agents = tuple(map(str, self.env.agents)) if isinstance(self.env, TurnTaking) else ()
        if agents != roster.agents:
            raise UserError(f"Not every instance of {spec.config.env_type} has the same agents.")
        self.env.reads_state = bool(spec.observations.state_heads)
        self.env.refuse = spec.config.refuse
        self._pays_late = roster.pays_late
        """If so, an agent's last decision stays open after it has left, until the episode ends."""
        self._specs = [spec.of_policy(index) for index in range(len(roster.policies))]
        self._names = [roster.head_names(index) for index in range(len(roster.policies))]
        self._state_spec = copy.copy(spec.observations)
        self._state_spec.heads = spec.observations.state_heads
        self._blank = blank_heads(spec.observations) if roster.has_several_policies else {}
        self._blank_turn = spec.blank_context()
        self._flagged: list[int] = []
        self._outlines = [outline(each.actions.space) for each in roster.policies]
        self._players: dict[tuple[int, int], Player] = {}
        self._ask: Callable[[], Any] = self._opponents_action
        if self.generators:  # For a rule that ignores its generator.
            self._ask = self.generators.around(self._ask)

    def _begin_episode(self, start: EpisodeStart) -> None:
        roster = self.roster
        self._seating = seating = seating_of(roster, start)
        self._is_opponent = [seating.seat not in (None, each) for each in roster.seat_of]
        self._returns = [0.0] * len(roster.agents)
        self._shown = self._no_components.copy()
        self._reward = 0.0
        self._open: dict[int, _OpenDecision] = {}
        self._move_rewards: list[float] = []
        self._terminated_moves: list[int] = []
        self._last_infos: list[dict[str, Any]] = []
        self._rule_generator: np.random.Generator | None = None
        progress = self._reset(seed=self.start.seed)
        if progress[0] is None:
            raise UserError("After reset(), the environment has no agent that is to act.")
        self._check_action_space(progress[0].agent)
        self._advance(progress)

    def _take(self, action: Any, given: Any) -> StepResult:
        """action: a joint one. A fixed opponent puts its own in its place, and in `events`."""
        roster, taken = self.roster, None
        policy = roster.policy_of[self.agent]
        if self._is_opponent[self.agent] and roster.opponents and roster.opponents_move:
            taken = self._ask()
            action = roster.policies[policy].actions.decode(taken)[0]
        elif roster.has_several_policies:
            action = action[roster.policies[policy].name]
        if self._has_context:
            context = self._specs[policy].context
            self._open[self.agent].history = context.after(context.first[None], action, 0)
        if not self.step_count % 64:
            self._check_action_space(self.agent)
        self.step_count += 1
        progress = self._step(action)
        departures, is_over = self._advance(progress), progress[0] is None
        self.events = None
        if departures or taken or self._flagged:
            self.events, self._flagged = TurnEvents(departures, taken, self._flagged), []
        reward, shown, self._reward = self._reward, self._shown, 0.0
        if self._has_components:
            self._shown = self._no_components.copy()
        truncated = is_over and any(each.observation for each in departures)
        terminated = is_over and not truncated
        return StepResult(reward, [reward], 1, terminated, truncated, is_over, False, shown)

    def ending(self) -> Ending:
        ending = super().ending()
        statistics = ending.statistics
        taken = [name for name in statistics if is_reserved(name, self.roster)]
        statistics |= {f"info_{name}": statistics.pop(name) for name in taken}
        statistics |= result_statistics(self.roster, self._seating, self._returns)
        moves = MoveResults(np.array(self._move_rewards), self._terminated_moves)
        return ending._replace(statistics=statistics, moves=moves)

    def final_mask(self) -> np.ndarray:
        """The last mover's. Each agent's own comes with its departure."""
        return self.mask

    def raw_head(self, head: ObservationHead) -> Any:
        if not self.roster.has_several_policies:
            return pick(self.raw_observation, head.path)
        is_own = head.path[0] == self.roster.policies[self.roster.policy_of[self.agent]].name
        return pick(self.raw_observation, head.path[1:]) if is_own else np.zeros(head.frame_shape)

    def agent_turn(self) -> AgentTurn:
        policy = self.roster.policy_of[self.agent]
        spec = self._specs[policy]
        mask = self.mask[self.roster.columns[policy].logits][: spec.mask_size]
        seen = self.raw_observation, self.info, mask, self.step_count
        about = self._turn_reward, self._is_first, self.agent, self._is_opponent[self.agent]
        return AgentTurn._make((spec, self.env, *seen, *about))

    def _info_statistics(self) -> dict[str, Any]:
        """Means over the live policy's agents."""
        infos = [numeric_fields(each) for each in self._last_infos]
        last = {
            name: float(np.mean([each[name] for each in infos if name in each]))
            for name in dict.fromkeys(name for each in infos for name in each)
        }
        live_count = self._is_opponent.count(False)
        return last | {k: v / live_count for k, v in self._info_sums.statistics().items()}

    def _advance(self, progress: Progress) -> list[Departure]:
        turn, left = progress
        for view in left:
            self._pay(view)
            self._note_absence(view)
        if turn is None:
            is_cut_short = any(view.is_truncated for view in left)
            for decision in self._open.values():
                if decision.rest and not decision.has_left:
                    # One that has never come back is taken to have been out for good.
                    goes_on = is_cut_short and decision.follows_rest
                    self._leave(decision.rest._replace(is_truncated=goes_on))
            return self._departures(list(self._open))
        self._pay(turn)
        agent = turn.agent
        # One that joins again begins a new return, which closes its earlier one.
        departures = self._departures([agent] if self._pays_late else [each.agent for each in left])
        before = self._open.get(agent)
        self.agent, self.raw_observation, self.info = agent, turn.observation, turn.info
        self._turn_reward, self._is_first = (before or turn).reward, before is None
        own, self.observation = self._observe(turn, before.observation if before else None)
        self.observation[TURN] = self._turn_head(agent, before, self._turn_reward)
        follows_rest = bool(before and (before.follows_rest or before.rest))
        self._open[agent] = _OpenDecision(self.step_count, own, follows_rest)
        if self.step_count < MAX_EVALUATED_STEPS:
            self._move_rewards.append(0.0)
        self._read_turns_mask(turn)
        return departures

    def _turn_head(self, agent: int, before: _OpenDecision | None, reward: float) -> np.ndarray:
        """before: the agent's previous decision. reward: what it has received since."""
        policy, blank = self.roster.policy_of[agent], self._blank_turn
        turn = agent, policy, before is None, self._is_opponent[agent], reward, 0
        if not self._has_context:
            return np.array(turn, blank.dtype)
        head = blank.copy()
        head[Turn.AGENT :] = turn
        if before and before.history is not None:
            context = self._specs[policy].context
            head[: context.size] = context.with_reward(before.history, np.array([[reward]]), np)[0]
        return head

    def _pay(self, view: AgentView) -> None:
        agent, reward = view[:2]
        self._returns[agent] += reward
        decision = self._open.get(agent)
        if decision and (view.is_late or not decision.has_left):
            decision.reward += reward
            if decision.move < MAX_EVALUATED_STEPS:
                self._move_rewards[decision.move] = decision.reward
            if view.info.get(GOOD_STEP):
                self._flagged.append(agent)
        elif reward and view.is_late:  # Random play did not come across this.
            self._pays_late = True
        if not self._is_opponent[agent]:
            self._reward += reward
            if decision and view.info and not decision.has_left:
                self._info_sums.add(view.info)
            if self._has_components:
                self._shown[0, agent] += reward

    def _note_absence(self, view: AgentView) -> None:
        decision = self._open.get(view.agent)
        if not decision or decision.has_left:
            return
        is_unseen = view.is_truncated and view.observation is None
        if view.is_resting:
            decision.rest = decision.rest or view._replace(info=copy.copy(view.info))
        elif is_unseen and decision.rest:
            self._leave(view._replace(is_truncated=decision.follows_rest))
        else:
            if is_unseen and self.spec.training:
                self.spec.config.refuse(
                    "A truncated agent got no last observation, from which the rest of its return "
                    "is estimated. Give it one as it leaves. If nothing could follow, flag it in "
                    "terminations instead.",
                    f" The agent is {self.roster.agents[view.agent]}.",
                )
            self._leave(view)

    def _leave(self, view: AgentView) -> None:
        decision = self._open[view.agent]
        decision.has_left = True
        if not self._is_opponent[view.agent]:
            self._last_infos.append(copy.copy(view.info))
        if not view.is_truncated:
            if decision.move < MAX_EVALUATED_STEPS:
                self._terminated_moves.append(decision.move)
        elif view.observation is None:
            decision.last_observation = self._joint(view.agent, decision.observation)
        else:
            decision.last_observation = self._observe(view, decision.observation)[1]
            decision.last_raw = copy.deepcopy(view.observation)
            if self.spec.keeps_final_mask:
                decision.last_mask = self._mask_of(view)

    def _departures(self, agents: list[int]) -> list[Departure]:
        """Closes the last decisions of those of these agents that have left."""
        departures = []
        for agent in agents:
            if (decision := self._open.get(agent)) and decision.has_left:
                del self._open[agent]
                if last := decision.last_observation:
                    last[TURN] = self._turn_head(agent, decision, decision.reward)
                seen = last, decision.last_mask, decision.last_raw
                departures.append(Departure(agent, decision.reward, *seen))
        return departures

    def _observe(
        self, view: AgentView, before: Observation | None
    ) -> tuple[Observation, Observation]:
        """The agent's observation with its stacked frames, under its own and the joint names."""
        observations = self.roster.policies[self.roster.policy_of[view.agent]].observations
        try:
            own = observations.stack(observations.read(view.observation), before)
        except UserError as error:
            raise UserError(f"For {self.roster.agents[view.agent]}: {error}") from None
        if observations.state_heads:
            own |= self._state_spec.read(view.state)
        return own, self._joint(view.agent, own)

    def _joint(self, agent: int, own: Observation) -> Observation:
        if not self.roster.has_several_policies:
            return own.copy()
        names = self._names[self.roster.policy_of[agent]]
        return self._blank | {names[name]: values for name, values in own.items()}

    def _read_turns_mask(self, turn: AgentView) -> None:
        _, _, actions, source = self.roster.policies[self.roster.policy_of[turn.agent]]
        if not source and MASK_KEY in turn.info and actions.choice_count:
            raise UserError(
                f"{self.roster.agents[turn.agent]} has an {masks.INFO} that its first turns "
                "lacked, too late to be used. Give it on every turn, or in the observation."
            )
        if self.spec.mask_size:
            self.mask = self._mask_of(turn, must_allow=True)

    def _mask_of(self, view: AgentView, must_allow: bool = False) -> np.ndarray:
        """The joint mask, which allows all of the other policies' options."""
        policy = self.roster.policy_of[view.agent]
        _, _, actions, source = self.roster.policies[policy]
        own: Any = True
        if source or actions.named_pointers:
            own = masks.current_mask(actions, None, view.observation, view.info)
            try:
                if must_allow:
                    masks.check_some_action_is_legal(actions, own)
            except UserError as error:
                raise UserError(f"For {self.roster.agents[view.agent]}: {error}") from None
        if not self.roster.has_several_policies:
            return own
        joint = np.ones(self.spec.mask_size, bool)
        joint[self.roster.columns[policy].logits] = own
        return joint

    def _check_action_space(self, agent: int) -> None:
        space = self.env.game.action_space(self.env.agents[agent])
        if outline(space) != self._outlines[self.roster.policy_of[agent]]:
            self.spec.config.refuse(
                CHANGED_SPACE.format(masks=f'an "{MASK_KEY}" in the observation or the info'),
                f" That of {self.roster.agents[agent]} is now {space!s:.80}.",
            )

    def _opponents_action(self) -> Any:
        assert self._seating.opponent is not None
        turn, key = self.agent_turn(), (self._seating.opponent, self.agent)
        if key not in self._players:
            opponent = self.roster.opponents[self._seating.opponent]
            self._players[key] = opponent.open_player(turn.spec, self.roster.agents[self.agent])
        if self._is_first:
            self._rule_generator = self._rule_generator or seeds.generator(self.start.seed, "rule")
            self._players[key].reset(self._rule_generator)
        action = self._players[key].choose(turn)[1]
        # Rounded as the trace will hold it, so that a replay repeats the episode.
        return action._replace(numbers=action.numbers.astype(self.spec.observations.float_type))
