"""Fits a search to its environment: whether its scores still hold, and how many runs it allows."""

import threading

from tfrl.commands.startup.same_task import TaskChanged
from tfrl.commands.startup.several_runs import SharedEnvironment, shared_environment
from tfrl.commands.tuning.plan import Plan
from tfrl.runs.folder import RunFolder
from tfrl.system.errors import UserError


def fit_to_environment(plan: Plan, interrupt: threading.Event) -> Plan:
    with shared_environment(plan.config, interrupt) as environment:
        if evidence := _evidence_of_change(plan, environment):
            raise UserError(
                f"The environment has changed since the search in {plan.folder} scored its trials: "
                f"{evidence}. Add --start_over to move that search aside and begin anew."
            )
        plan.search.fingerprint = environment.spec.fingerprint
        is_parallel = plan.slot_count > 1 and not plan.search.is_finished
        if is_parallel and not environment.allows_runs_at_once(plan.slots_flag):
            return plan._replace(slot_count=1)
    return plan


def _evidence_of_change(plan: Plan, environment: SharedEnvironment) -> str:
    search = plan.search
    if not (scored := [each for each in search.trials if each.validations]):
        return ""
    before, now = search.fingerprint, environment.spec.fingerprint
    if before and now and before != now:
        return "the same seed and actions now give another episode"
    # A trained policy gets to places that random play does not. Trials on Ray leave no folder.
    stored = [
        each
        for each in (*search.ranked_trials(), *scored)
        if RunFolder(plan.folder / each.folder).is_run()
    ]
    try:
        for trial in stored[:1]:
            environment.check_is_unchanged(plan.flags_of(trial))
    except TaskChanged as change:
        return f"for trial {stored[0].trial}, {change.evidence}"
    return ""
