"""Settings: defaults, then a TOML file, then GPULENS_* variables, then flags."""

import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from gpulens_core.errors import UserError
from gpulens_core.settings.actions import ActionSettings
from gpulens_core.settings.agent import AgentSettings
from gpulens_core.settings.alerts import AlertSettings
from gpulens_core.settings.dashboard import DashboardSettings
from gpulens_core.settings.detectors import DetectorSettings
from gpulens_core.settings.housekeeping import HousekeepingSettings
from gpulens_core.settings.kafka import KafkaSettings
from gpulens_core.settings.kubernetes import KubernetesSettings
from gpulens_core.settings.model import Section
from gpulens_core.settings.monitoring import MonitoringSettings
from gpulens_core.settings.pipeline import PipelineSettings
from gpulens_core.settings.poller import PollerSettings
from gpulens_core.settings.slurm import SlurmSettings
from gpulens_core.settings.worker import WorkerSettings
from gpulens_core.wire import Name

_PREFIX = "GPULENS_"
# Kubernetes sets such variables in every pod for each Service whose name starts with "gpulens".
_SERVICE_LINK = re.compile(r"GPULENS(_[A-Z0-9]+)*_(SERVICE_HOST|PORT(_[A-Z0-9]+)*)")


class Settings(Section, frozen=True):
    cluster: Name = "default"
    store: Name = "gpulens-store"
    agent: AgentSettings = AgentSettings()
    kafka: KafkaSettings = KafkaSettings()
    worker: WorkerSettings = WorkerSettings()
    pipeline: PipelineSettings = PipelineSettings()
    detectors: DetectorSettings = DetectorSettings()
    alerts: AlertSettings = AlertSettings()
    monitoring: MonitoringSettings = MonitoringSettings()
    slurm: SlurmSettings = SlurmSettings()
    kubernetes: KubernetesSettings = KubernetesSettings()
    poller: PollerSettings = PollerSettings()
    actions: ActionSettings = ActionSettings()
    housekeeping: HousekeepingSettings = HousekeepingSettings()
    dashboard: DashboardSettings = DashboardSettings()

    def __post_init__(self) -> None:
        if self.dashboard.url and not self.alerts.dashboard_url:
            linked = msgspec.structs.replace(self.alerts, dashboard_url=self.dashboard.url)
            msgspec.structs.force_setattr(self, "alerts", linked)


def load_settings(
    config: Path | None = None,
    flags: Mapping[str, object] | None = None,
    environ: Mapping[str, str] = os.environ,
) -> Settings:
    """`flags` maps dotted keys, such as "kafka.bootstrap", to values; None means not given."""
    tree = read_toml(config) if config else {}
    settings = _convert(tree, str(config))
    for name, text in environ.items():
        if name.startswith(_PREFIX) and not _SERVICE_LINK.fullmatch(name):
            _put(tree, name.removeprefix(_PREFIX).lower().split("__"), text)
            settings = _convert(tree, name)
    for key, value in (flags or {}).items():
        if value is not None:
            _put(tree, key.split("."), str(value) if isinstance(value, Path) else value)
            settings = _convert(tree, "the command line")
    return settings


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8, which TOML requires. Save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        raise UserError(f"{path} is not valid TOML: {error}.") from error


def _put(tree: dict[str, Any], path: list[str], value: object) -> None:
    for section in path[:-1]:
        if not isinstance(tree.get(section), dict):
            tree[section] = {}
        tree = tree[section]
    tree[path[-1]] = value


def _convert(tree: dict[str, Any], source: str) -> Settings:
    try:
        return msgspec.convert(tree, Settings, strict=False)
    except msgspec.ValidationError as error:
        reason = str(error).replace("Object contains unknown field", "unknown key").replace("`$.", "`")
        raise UserError(f"Bad setting in {source}: {reason}. See docs/settings.md.") from None
