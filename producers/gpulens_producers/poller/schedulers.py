"""Which scheduler to ask. Each is imported only when it is needed."""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from types import ModuleType

from gpulens_core.scheduling import Survey
from gpulens_core.settings import Settings

_SCHEDULERS = ("slurm", "kubernetes")


def scheduler_of(settings: Settings) -> str | None:
    """The one that is configured, or plainly here."""
    if (named := settings.agent.scheduler) != "auto":
        return named if named in _SCHEDULERS else None
    return next((name for name in _SCHEDULERS if _module(name).is_present(settings)), None)


def open_survey(scheduler: str, settings: Settings) -> Callable[[], Survey]:
    survey: Callable[[], Survey] = _module(scheduler).open_survey(settings)
    return survey


def survey_when_asked(scheduler: str, settings: Settings) -> Callable[[], Survey]:
    """For `up`, whose other parts are of use even where the scheduler cannot be asked."""
    opened = cache(lambda: open_survey(scheduler, settings))
    return lambda: opened()()


def _module(scheduler: str) -> ModuleType:
    return import_module(f"gpulens_producers.{scheduler}.survey")
