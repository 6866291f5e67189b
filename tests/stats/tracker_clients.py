"""A warm server for the trackers' clients, which take seconds to import."""

import importlib

from tests.support.warm_processes import Server


def _prepare_clients():
    for name in (
        "mlflow",
        "mlflow.store.tracking.sqlalchemy_store",
        "wandb",
        "tfrl.report.render_process",
        "tfrl.stats.loggers.tracker",
    ):
        importlib.import_module(name)


WITH_CLIENTS = Server(_prepare_clients)
