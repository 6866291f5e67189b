"""The settings of the commands that only read runs."""

from dataclasses import dataclass

from tfrl.config.fields import Bounds, setting
from tfrl.config.schema import trust_code


@dataclass(frozen=True)
class ServerConfig:
    """Server."""

    port: int | None = setting(
        None, "On 127.0.0.1; auto is 8008 if that is free, and 0 is any.", Bounds(0, 65535)
    )


@dataclass(frozen=True)
class BrowseConfig:
    server: ServerConfig


@dataclass(frozen=True)
class ComparisonFilesConfig:
    """Output."""

    output: str = setting("comparison", "The folder for the page, the figure and the tables.")
    figure_format: str = setting("png", "The figure's format.", choices=("png", "svg", "pdf"))


@dataclass(frozen=True)
class CompareConfig:
    files: ComparisonFilesConfig


@dataclass(frozen=True)
class ModelConfig:
    """Export."""

    log_dir: str | None = setting(None, "The run to export; auto is the newest under logs/.")
    checkpoint: str = setting("latest", "latest, best or a step.")
    output: str | None = setting(
        None, "The SavedModel's folder; auto is export/ in the run's. It replaces an older export."
    )
    trust_code: tuple[str, ...] = trust_code()


@dataclass(frozen=True)
class ExportConfig:
    model: ModelConfig
