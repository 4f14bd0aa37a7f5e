"""A digest of every object of one kind: listed once, then kept current by what has changed."""

import logging
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

import msgspec

from gpulens_core.kubernetes_api import PAGE_ITEMS, KubernetesApi, KubernetesError, Resource, unless_absent
from gpulens_core.settings.kubernetes import KubernetesSettings
from gpulens_core.text import printable
from gpulens_producers.kubernetes.objects import Fields

log = logging.getLogger(__name__)

Shape = TypeVar("Shape")
Digest = TypeVar("Digest")

_MOST_ROUNDS = 10
_MOST_DELETED = 20_000


class _Identity(Fields, frozen=True):
    uid: str = ""
    name: str = ""
    resource_version: str = ""


class _Header(Fields, frozen=True):
    metadata: _Identity


class Mirror(Generic[Digest]):
    """`resources` are the kind's versions, the preferred one first. A cluster may have none of them.

    Without the right to read an `optional` kind, it stays empty.
    """

    def __init__(
        self,
        settings: KubernetesSettings,
        resources: Sequence[Resource],
        shape: type[Shape],
        digest: Callable[[Shape], Digest | None],
        *,
        optional: bool = False,
    ) -> None:
        self.items: dict[str, Digest] = {}  # by UID
        self.deleted: dict[str, Digest] = {}  # in their last state; the caller empties it
        self._api, self._resources, self._optional = KubernetesApi(settings), resources, optional
        decode = msgspec.json.Decoder(shape).decode
        self._digest: Callable[[msgspec.Raw], Digest | None] = lambda raw: digest(decode(raw))
        self._position: tuple[Resource, str] | None = None
        self._warned_of: set[str] = set()

    def update(self) -> None:
        if len(self.deleted) > _MOST_DELETED:
            self.deleted.clear()  # surveys keep failing for some other kind
        try:
            if not self._catch_up():
                self._list()
        except KubernetesError as error:
            if not (self._optional and error.status == 403):
                raise
            self._warn("rights", f"{error.reason}. {error.fix}")
            self.items, self._position = {}, None

    def _list(self) -> None:
        """How those objects ended that have gone meanwhile is not known."""
        self._position, self.items = None, {}
        for resource in self._resources:
            with unless_absent():
                for page in self._api.pages(resource, msgspec.Raw):
                    for raw in page.items or ():
                        self._put(self.items, _identity(raw), raw)
                self._position = (resource, page.metadata.version)
                break
        # A long list is old by its end, and the server remembers changes for little more than a minute.
        if len(self.items) > 10 * PAGE_ITEMS:
            self._catch_up()

    def _catch_up(self) -> bool:
        try:
            return self._position is not None and self._watch(*self._position)
        except KubernetesError as error:
            if error.status in (404, 410):  # the kind has been removed or upgraded, or this is too far behind
                return False
            raise

    def _watch(self, resource: Resource, version: str) -> bool:
        for _ in range(_MOST_ROUNDS):
            count = 0
            for change in self._api.changes(resource, version):
                identity = _identity(change.object)
                if change.type != "BOOKMARK":
                    self.items.pop(identity.uid, None)
                    self._put(
                        self.deleted if change.type == "DELETED" else self.items, identity, change.object
                    )
                version, count = identity.resource_version, count + 1
                self._position = (resource, version)
            if count < PAGE_ITEMS:
                break
        return True

    def _put(self, into: dict[str, Digest], identity: _Identity, raw: msgspec.Raw) -> None:
        try:
            if (digest := self._digest(raw)) is not None:
                into[identity.uid] = digest
        except msgspec.ValidationError as error:
            # Little checks what users write into a custom resource.
            self._warn("shape", f"{identity.name} cannot be read: {error}.")

    def _warn(self, topic: str, text: str) -> None:
        if topic not in self._warned_of:
            self._warned_of.add(topic)
            log.warning("Leaving Kubernetes %s out: %s", self._resources[0].plural, printable(text))


def _identity(raw: msgspec.Raw) -> _Identity:
    return msgspec.json.decode(raw, type=_Header).metadata
