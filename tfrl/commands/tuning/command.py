"""`tfrl tune`: runs or resumes a search, and writes its results."""

import contextlib
import logging
import shlex
import threading
from collections.abc import Iterator, Mapping
from typing import Any

from tfrl.commands.startup.environments import SharedEnvironment, shared_environment
from tfrl.commands.startup.same_task import TaskChanged
from tfrl.commands.tuning.plan import Plan, plan_search
from tfrl.commands.tuning.progress import Progress
from tfrl.commands.tuning.slot import Slot
from tfrl.commands.tuning.space import describe_entry
from tfrl.config.fields import format_value
from tfrl.environment.opening.extras import import_extra
from tfrl.environment.supervisor import Supervisor
from tfrl.report.pages import write_page
from tfrl.report.search_page import search_page, verdict
from tfrl.runs.folder import INDEX, RunFolder
from tfrl.runs.opening import move_aside
from tfrl.runs.search_file import BEST_FILE, Run, write_search
from tfrl.runs.settings.resolve import write_preset
from tfrl.system.errors import Interrupted, UserError
from tfrl.system.masking import secrets_in
from tfrl.system.messages import log


def tune(given: Mapping[str, Any], interrupt: threading.Event) -> None:
    import_extra("optuna", "tune", "tfrl tune")
    from tfrl.commands.tuning.scheduler import Scheduler

    plan = plan_search(given)
    folder = RunFolder(plan.folder)
    folder.check_is_free()
    plan = fit_to_environment(plan, interrupt)
    _announce(plan)
    progress = Progress(plan.search, plan.slot_count)

    def on_change(ended: Run | None) -> None:
        _save(plan, has_news=ended is not None)
        progress.show(ended)

    with contextlib.closing(progress), folder.locked(), _warnings_once():
        if plan.starts_over:
            move_aside(folder)
        _save(plan, has_news=True)
        try:
            if not plan.search.is_finished:
                with _open_slots(plan, interrupt) as slots:
                    Scheduler(plan, slots, on_change).run(interrupt)
        except Interrupted:
            log.info(f"To go on: tfrl tune --log_dir={shlex.quote(str(plan.folder))}")
            raise
    _conclude(plan)


def fit_to_environment(plan: Plan, interrupt: threading.Event) -> Plan:
    """Checks that the search's scores still hold, and how many runs the environment allows."""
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


@contextlib.contextmanager
def _open_slots(plan: Plan, interrupt: threading.Event) -> Iterator[list[Slot]]:
    if plan.config.cluster.ray_address:
        import_extra("ray", "ray", "--ray_address")
        from tfrl.commands.tuning.ray_slots import open_ray_slots

        with open_ray_slots(plan.config, Supervisor(plan.config.environment, interrupt)) as remote:
            yield remote
        return
    slots = [Slot() for _ in range(plan.slot_count)]
    try:
        yield slots
    finally:
        for slot in slots:  # All save at once.
            slot.stop()
        for slot in slots:
            slot.close()


@contextlib.contextmanager
def _warnings_once() -> Iterator[None]:
    """Every run would repeat the warnings about the task. Those about unused flags were given."""
    seen: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:
        text = record.getMessage()
        if record.levelno < logging.WARNING:
            return True
        is_known = text in seen or " does nothing without --" in text
        seen.add(text)
        return not is_known

    log.addFilter(is_new)
    try:
        yield
    finally:
        log.removeFilter(is_new)


def _save(plan: Plan, has_news: bool) -> None:
    search = plan.search
    write_search(plan.folder, search)
    write_page(plan.folder / INDEX, search_page(search, plan.folder))
    best = search.winner() or next(iter(search.ranked_trials()), None)
    if has_news and best:
        settings = {name: value for name, value in plan.flags.items() if name != "seed"}
        note = "" if search.winner() else "# The best trial so far, which no rerun has confirmed.\n"
        write_preset(plan.folder / BEST_FILE, settings | best.settings, note, for_search=True)


def _announce(plan: Plan) -> None:
    search, config = plan.search, plan.config
    start = f"Resuming after {len(search.trials)} trials:" if search.trials else "Tuning"
    log.info(f"{start} {config.choice.name} on {config.environment.env_type}, in {plan.folder}")
    place = f", on Ray at {config.cluster.ray_address}" if config.cluster.ray_address else ""
    log.info(
        f"  {search.options['trial_count']} trials of {config.run.max_timestep:,} steps, "
        f"{plan.slot_count} at a time{place}, scored by {search.metric}"
    )
    for name, entry in search.space.items():
        log.info(f"  Searches --{name}: {describe_entry(entry)}")


def _conclude(plan: Plan) -> None:
    search = plan.search
    log.info(f"Reruns on fresh seeds ({format_value(search.rerun_seeds)}), by {search.metric}:")
    for each in search.candidates():
        scores = ", ".join("failed" if score is None else f"{score:.4g}" for score in each.scores)
        validation, test = (
            "-" if mean is None else f"{mean:.4g}" for mean in (each.validation_mean, each.mean)
        )
        log.info(f"  {each.name:10} validation {validation:9} test {test:9} ({scores})")
    causes = f"{plan.folder / INDEX} gives the causes."
    if failure := search.failure():
        raise UserError(
            f"The search has no result to rely on: {failure}\n"
            f"{causes} Once they are mended, the same command tries the failed runs again."
        )
    if not search.winner():
        raise UserError(f"{verdict(search)} {causes}")
    log.info(verdict(search))
    command = ["tfrl", "train", f"--preset={plan.folder / BEST_FILE}"]
    if source := plan.config.run.initialize_from:
        command.append(f"--initialize_from={source}")
    command += [f"--{k}={format_value(v)}" for k, v in plan.flags.items() if secrets_in({k: v})]
    log.info(
        f"Done. Where to look:\n  Report {plan.folder / INDEX}\n  Train  {shlex.join(command)}"
    )
