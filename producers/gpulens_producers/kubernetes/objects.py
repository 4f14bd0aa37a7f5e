"""The fields of Kubernetes objects that gpulens reads. Decoding skips all others."""

from datetime import datetime

import msgspec

from gpulens_core.records import MAX_LABEL_CHARS, YEAR_2200_US

Quantities = dict[str, str | float]


class Fields(msgspec.Struct, rename="camel", frozen=True, gc=False):
    pass


class Owner(Fields, frozen=True):
    api_version: str
    kind: str
    name: str
    uid: str
    controller: bool | None = None


class Metadata(Fields, frozen=True):
    name: str = ""
    generate_name: str = ""
    namespace: str = ""
    uid: str = ""
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    deletion_grace_period_seconds: int = 0
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: tuple[Owner, ...] = ()


class Object(Fields, frozen=True):
    metadata: Metadata = Metadata()


class Resources(Fields, frozen=True):
    requests: Quantities | None = None
    limits: Quantities | None = None


class Container(Fields, frozen=True):
    resources: Resources = Resources()
    restart_policy: str | None = None


class Named(Fields, frozen=True):
    name: str = ""


class PodSpec(Fields, frozen=True):
    node_name: str | None = None
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: Resources = Resources()
    overhead: Quantities | None = None
    resource_claims: tuple[Named, ...] = ()
    node_selector: dict[str, str] | None = None
    scheduling_gates: tuple[Named, ...] = ()
    active_deadline_seconds: int | None = None


class Condition(Fields, frozen=True):
    type: str = ""
    status: str = ""
    reason: str | None = None
    message: str | None = None
    last_transition_time: datetime | None = None

    @property
    def explanation(self) -> str | None:
        return ": ".join(filter(None, (self.reason, self.message)))[:MAX_LABEL_CHARS] or None


class Termination(Fields, frozen=True):
    reason: str | None = None
    finished_at: datetime | None = None


class ContainerState(Fields, frozen=True):
    terminated: Termination | None = None


class ContainerStatus(Fields, frozen=True):
    state: ContainerState = ContainerState()


class Status(Fields, frozen=True):
    conditions: tuple[Condition, ...] = ()

    def condition(self, name: str, status: str = "True") -> Condition | None:
        return next(
            (found for found in self.conditions if (found.type, found.status) == (name, status)), None
        )


class PodStatus(Status, frozen=True):
    phase: str = "Pending"
    reason: str | None = None
    start_time: datetime | None = None
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()


class Pod(Object, frozen=True):
    """A template of one has the same shape."""

    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()

    @property
    def ended(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")


def micros(moment: datetime | None) -> int | None:
    value = round(moment.timestamp() * 1e6) if moment else 0
    return value if 0 < value < YEAR_2200_US else None
