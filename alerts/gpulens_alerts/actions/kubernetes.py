"""Cordons through the API server. An annotation and the field's manager tell whose cordon it is."""

from collections.abc import Mapping
from fnmatch import fnmatchcase

import msgspec

from gpulens_alerts.actions.scheduler import Nodes, NodeState, SchedulerError
from gpulens_core.kubernetes_api import NODES, KubernetesApi, KubernetesError
from gpulens_core.settings.kubernetes import KubernetesSettings
from gpulens_producers.kubernetes.demand import MODEL_LABELS
from gpulens_producers.kubernetes.objects import Fields, Quantities, Status

ANNOTATION = "gpulens/cordon"
_MANAGER = "gpulens"


class _Managed(Fields, frozen=True):
    manager: str = ""
    fields: msgspec.Raw = msgspec.field(default=msgspec.Raw(), name="fieldsV1")


class _Metadata(Fields, frozen=True):
    name: str
    resource_version: str
    labels: Mapping[str, str] | None = None
    annotations: Mapping[str, str] | None = None
    managed_fields: tuple[_Managed, ...] = ()


class _Spec(Fields, frozen=True):
    unschedulable: bool = False


class _Status(Status, frozen=True):
    capacity: Quantities | None = None


class _Node(Fields, frozen=True):
    metadata: _Metadata
    spec: _Spec = _Spec()
    status: _Status = _Status()


class KubernetesScheduler:
    def __init__(self, settings: KubernetesSettings) -> None:
        self._settings = settings

    def nodes(self) -> Nodes:
        try:
            with KubernetesApi(self._settings) as api:
                return {node.metadata.name: self._state(node) for node in api.list(NODES, _Node)}
        except KubernetesError as error:
            raise SchedulerError(error.reason, error.fix) from None

    def take_out(self, node: NodeState, mark: str) -> None:
        self._patch(node, mark, {"unschedulable": True})

    def put_back(self, node: NodeState) -> None:
        self._patch(node, None, {"unschedulable": None})

    def unmark(self, node: NodeState) -> None:
        self._patch(node, None, {})

    def _patch(self, node: NodeState, mark: str | None, spec: Mapping[str, object]) -> None:
        """It fails if anyone has changed what it rests on. The kubelet's own updates are no such change."""
        try:
            with KubernetesApi(self._settings) as api:
                current = self._state(api.get(NODES, node.name, _Node))
                is_as_seen = current._replace(version=node.version) == node
                version = current.version if is_as_seen else node.version
                metadata = {"resourceVersion": version, "annotations": {ANNOTATION: mark}}
                api.patch(NODES, node.name, {"metadata": metadata, "spec": spec})
        except KubernetesError as error:
            raise SchedulerError(error.reason, error.fix) from None

    def _state(self, node: _Node) -> NodeState:
        metadata, cordoned, patterns = node.metadata, node.spec.unschedulable, self._settings.gpu_resources
        offers_gpus = any(fnmatchcase(name, each) for name in node.status.capacity or () for each in patterns)
        # `kubectl uncordon` leaves the annotation, but a later cordon has another manager.
        managers = {
            each.manager for each in metadata.managed_fields if b'"f:unschedulable"' in bytes(each.fields)
        }
        return NodeState(
            name=metadata.name,
            has_gpus=offers_gpus or any(label in (metadata.labels or ()) for label in MODEL_LABELS),
            withheld=cordoned,
            unavailable=cordoned
            or any(node.status.condition("Ready", each) for each in ("False", "Unknown")),
            mark=(metadata.annotations or {}).get(ANNOTATION),
            mark_holds=cordoned and managers <= {_MANAGER},
            version=metadata.resource_version,
        )
