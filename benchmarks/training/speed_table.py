"""The rows of the speed benchmark, and how their figures become a table."""

import statistics
from typing import NamedTuple


class Row(NamedTuple):
    """`ours`, `theirs` and `limit` name figures that `speed.py` measures."""

    work: str
    ours: str
    theirs: str
    target: float | None = None
    limit: str | None = None
    at_most: bool = False
    enough_share: float | None = None
    """This share of the limit also meets the target."""


ROWS = [
    Row("Plain CartPole / SB3", "singly", "sb3", 6, "cartpole_limit"),
    Row("Plain CartPole / Sample Factory", "singly", "sample_factory", None, "cartpole_limit"),
    Row("LunarLander / SB3", "lander", "sb3_lander", 3, "lander_limit", enough_share=0.7),
    Row("Hopper / SB3", "hopper", "sb3_hopper", 3, "hopper_limit", enough_share=0.7),
    Row("CartPole's vector form / SB3", "gymnasium", "sb3", 7, "vector_form_limit"),
    Row("Graph CartPole / SB3", "graph", "sb3", 18, "products_limit"),
    Row("Graph CartPole / rejax", "graph", "rejax", 1.2, "products_limit"),
    Row("Graph CartPole, 64 x 128 / rejax", "wide", "rejax_wide", 1.2, "products_two_limit"),
    Row("512 x 512 networks / SB3", "large", "sb3_large", 1.4, "large_products_limit"),
    Row("LSTM / RecurrentPPO", "lstm", "sb3_lstm", 6, "lstm_products_limit"),
    Row("Pong / SB3", "pong", "sb3_pong", 1.3, "pong_limit"),
    Row("TD3 / SBX", "td3", "sbx_td3", None, "td3_products_limit"),
    Row("SAC, 64 x 64 / SBX", "sac", "sbx_sac", 2, "sac_products_limit"),
    Row("SAC, 256 x 256 / SBX", "sac_large", "sbx_sac_large", 1.7, "sac_large_products_limit"),
    Row("DQN / SBX", "dqn", "sbx_dqn", 2.5),
    Row("Test of 1,000 episodes / evaluate_policy", "test", "sb3_test", 4, "cartpole_limit"),
    Row("Whole process, seconds / SB3", "seconds", "sb3_seconds", 0.35, at_most=True),
    Row("Whole process, test return / 495", "process_score", "needed_score", 1),
    Row("A3C, two workers / one", "a3c_two", "a3c_one", 1.6, "cartpole_limit"),
    Row("Overlap: plain CartPole / SB3", "singly_overlap", "sb3", None, "cartpole_limit"),
    Row("Overlap: LunarLander / SB3", "lander_overlap", "sb3_lander", None, "lander_limit"),
    Row("Overlap: Hopper / SB3", "hopper_overlap", "sb3_hopper", None, "hopper_limit"),
    Row("Overlap: vector form / SB3", "gymnasium_overlap", "sb3", None, "vector_form_limit"),
    Row("Asynchronous PPO on graph CartPole, two threads / one", "asynchronous", "graph"),
    Row("--process_count=auto / the best fixed count", "processes_auto", "processes_best", 0.97),
    Row("Seconds of the command / of a script", "command_seconds", "script_seconds", 0.95),
    Row("Default recording / none", "graph", "unrecorded", 0.95),
    Row("A worker's MB / 100", "worker_megabytes", "allowed_megabytes", 1, at_most=True),
    Row("Peak MB, ten times the steps", "megabytes_longer", "megabytes", 1.1, at_most=True),
    Row("Peak MB, ten times the environments", "megabytes_crowded", "megabytes", 1.1, at_most=True),
    Row("Speed, ten times the steps", "longer", "shorter", 1),
    Row("Speed, ten times the environments", "crowded", "shorter", 1),
]


def print_table(rounds: list[dict[str, float]]) -> None:
    """rounds: the figures of each round, by name. A ratio compares figures of one round."""
    print("\n| Work | tfrl | Beside | Median ratio | Range | Share of the limit | Target |")
    print("|---" * 7 + "|")
    shown = set()
    for row in ROWS:
        if row.ours in rounds[0] and row.theirs in rounds[0]:
            print(f"| {' | '.join(_cells(row, rounds))} |")
            shown |= {row.ours, row.theirs}
    for name in (each for each in rounds[0] if each not in shown):
        print(f"{name}: {statistics.median(each[name] for each in rounds):,.1f}")


def _cells(row: Row, rounds: list[dict[str, float]]) -> list[str]:
    ratios = [each[row.ours] / each[row.theirs] for each in rounds]
    ratio, share, verdict = statistics.median(ratios), None, ""
    if row.limit in rounds[0]:
        share = statistics.median(each[row.ours] / each[row.limit] for each in rounds)
    if row.target:
        is_met = ratio <= row.target if row.at_most else ratio >= row.target
        is_met |= bool(share and row.enough_share and share >= row.enough_share)
        verdict = f"{row.target} {'met' if is_met else 'MISSED'}"
    medians = [statistics.median(each[name] for each in rounds) for name in (row.ours, row.theirs)]
    return [
        row.work,
        *(f"{each:,.0f}" if each >= 100 else f"{each:.1f}" for each in medians),
        f"{ratio:.2f}",
        f"{min(ratios):.2f} to {max(ratios):.2f}",
        "" if share is None else f"{share:.0%}",
        verdict,
    ]
