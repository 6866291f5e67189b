"""`tfrl compare`: writes a page, a figure and tables that compare runs."""

import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tfrl.config.commands import CompareConfig
from tfrl.config.fields import build_config
from tfrl.report import comparison_files as files
from tfrl.report.comparison import Comparison
from tfrl.report.pages import COMPARISON_PAGE, write_page
from tfrl.runs.folder import RunFolder, find_runs
from tfrl.runs.search_file import is_search
from tfrl.system.errors import UserError
from tfrl.system.files import user_path
from tfrl.system.messages import log


def compare_runs(flags: Mapping[str, Any], _: threading.Event, *paths: str) -> None:
    options = build_config(CompareConfig, flags)
    if not paths:
        raise UserError("Name the runs, or folders that hold them: tfrl compare logs/a logs/b")
    folders: dict[Path, Path] = {}
    for path in paths:
        if not (runs := list(find_runs(user_path(path)))):
            raise UserError(f"{path} holds no run. Give the folder that training printed.")
        # A search's trials were picked by luck too, so only its reruns count.
        runs = [r for r in runs if not _is_trial(r) or user_path(path) in (r, r.parent)] or runs
        folders |= {run.resolve(): run for run in runs}
    comparison = Comparison([RunFolder(each) for each in folders.values()])
    from tfrl.report.comparison_figure import draw_comparison

    output = user_path(options.output)
    if output.is_file():
        raise UserError(f"--output={output} is a file. Give a folder.")
    page, figure = output / COMPARISON_PAGE, output / f"comparison.{options.figure_format}"
    output.mkdir(parents=True, exist_ok=True)
    write_page(page, files.comparison_page(comparison, output))
    draw_comparison(comparison, figure)
    files.write_scores(comparison, output / "comparison.csv")
    files.write_curves(comparison, output / "comparison_curves.csv")
    for group in comparison.groups:
        log.info("\n".join(files.describe_group(group)))
    log.info(f"Flags that differ: {', '.join(comparison.differing) or 'none'}")
    for warning in comparison.warnings():
        log.warning(warning)
    log.info(f"  Page    {page}\n  Figure  {figure}\n  Table   {output / 'comparison.csv'}")


def _is_trial(run: Path) -> bool:
    return run.parent.name == "trials" and is_search(run.parent.parent)
