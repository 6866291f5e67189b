"""The page of a search by `tfrl tune`, and its result in words."""

from pathlib import Path
from typing import Any

from tfrl.config.fields import format_value
from tfrl.report.pages import render
from tfrl.runs.folder import INDEX
from tfrl.runs.search_file import Run, Search, candidate_name
from tfrl.system.masking import masked, remember_secrets, without_secrets


def verdict(search: Search) -> str:
    """What the reruns say of the winner, beside the untuned settings."""
    winner = search.winner()
    if not search.is_finished:
        return "The search has not ended. A trial's score is partly luck until it has been rerun."
    if failure := search.failure():
        return f"The search has no result to rely on: {failure}"
    if not winner:
        return "No settings got through all their reruns."
    if winner.trial is None:
        return "No trial beat the untuned settings on fresh seeds, so best.toml holds those."
    untuned = search.candidates()[-1]
    start = f"best.toml holds {winner.name}, with a test mean of {winner.mean:.4g} on fresh seeds"
    if untuned.mean is None:
        return f"{start}. The untuned settings failed."
    start += f", against {untuned.mean:.4g} untuned."
    ours, theirs = ([x for x in each.scores if x is not None] for each in (winner, untuned))
    if sum(ours) < sum(theirs):
        return f"{start} So the tests do not confirm its lead in the validations."
    if len(ours) < 3:
        return f"{start} That is too few seeds to tell a gain from noise."
    if min(ours) > max(theirs):
        return f"{start} Its worst seed beats their best."
    return f"{start} Their seeds overlap, so the difference may be noise."


def search_page(search: Search, folder: Path) -> str:
    remember_secrets(search.untuned)  # The message of an older search's trial may quote them.

    def row(run: Run) -> dict[str, Any]:
        return {
            "trial": run.trial,
            "name": candidate_name(run.trial),
            "url": f"{run.folder}/{INDEX}" if (folder / run.folder / INDEX).exists() else None,
            "state": run.state,
            "score": run.score,
            "seconds": run.seconds,
            "message": without_secrets(run.message),
            "validations": run.validations,
            "settings": masked(run.settings),
            "labels": {name: format_value(value) for name, value in run.settings.items()},
        }

    winner, reruns = search.winner(), {(each.trial, each.seed): each for each in search.reruns}
    data = {
        "environment": search.untuned["env_type"],
        "algorithm": search.untuned["algorithm"],
        "metric": search.metric,
        "trialCount": max(search.options["trial_count"], len(search.trials)),
        "verdict": verdict(search),
        "space": {
            name: list(map(format_value, entry)) if isinstance(entry, list) else entry
            for name, entry in search.space.items()
        },
        "untuned": {k: format_value(v) for k, v in (search.untuned | search.start).items()},
        "importances": search.importances,
        "trials": [row(each) for each in search.trials],
        "seeds": search.rerun_seeds,
        "candidates": [
            {
                "trial": each.trial,
                "name": each.name,
                "mean": each.mean,
                "isWinner": each == winner,
                "runs": [
                    (run := reruns.get((each.trial, seed))) and row(run)
                    for seed in search.rerun_seeds
                ],
            }
            for each in search.candidates()
        ],
    }
    return render("search", f"Tuning {data['environment']}", data)
