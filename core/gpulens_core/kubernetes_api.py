"""The little that gpulens needs of the Kubernetes API: get, list, watch and patch."""

import logging
import os
import re
import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Generic, Self, TypeVar
from urllib.parse import quote

import httpx
import msgspec

from gpulens_core.errors import UserError
from gpulens_core.settings.kubernetes import KubernetesSettings
from gpulens_core.text import printable

logging.getLogger("httpx").setLevel(logging.WARNING)  # else every request is a line in the log

T = TypeVar("T")

SERVICE_ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"
PAGE_ITEMS = 500
_TOKEN = re.compile(rb"[!-~]+")
_CHECK_SERVER = "Check kubernetes.server, and that a network policy or firewall lets gpulens reach it."


class KubernetesError(UserError):
    """`status` is the HTTP status, or None where no answer came. Neither text ever holds the token."""

    def __init__(self, reason: str, fix: str, status: int | None = None) -> None:
        super().__init__(f"Kubernetes: {reason}. {fix}")
        self.reason, self.fix, self.status = reason, fix, status


@contextmanager
def unless_absent() -> Iterator[None]:
    """Leave the block quietly if the object is gone, or the cluster has no such kind."""
    try:
        yield
    except KubernetesError as error:
        if error.status != 404:
            raise


class Resource(msgspec.Struct, frozen=True):
    """Such as Resource("v1", "nodes") or Resource("batch/v1", "jobs")."""

    api_version: str
    plural: str

    def path(self, namespace: str | None = None, name: str | None = None) -> str:
        parts = [*(["namespaces", namespace] if namespace else []), self.plural, *([name] if name else [])]
        # Dots too, or a name such as ".." would lead elsewhere.
        escaped = "/".join(quote(part, safe="").replace(".", "%2E") for part in parts)
        return f"/{'apis' if '/' in self.api_version else 'api'}/{self.api_version}/{escaped}"


NODES, PODS = Resource("v1", "nodes"), Resource("v1", "pods")


class _PageMetadata(msgspec.Struct):
    version: str = msgspec.field(default="", name="resourceVersion")
    next_page: str = msgspec.field(default="", name="continue")


class Page(msgspec.Struct, Generic[T]):
    items: list[T] | None
    metadata: _PageMetadata


class Change(msgspec.Struct):
    type: str  # ADDED, MODIFIED, DELETED, or BOOKMARK, whose object has only a version
    object: msgspec.Raw


class _Status(msgspec.Struct):
    message: str
    code: int = 500


def in_cluster_server() -> str | None:
    """The address that Kubernetes gives to every pod."""
    host, port = os.environ.get("KUBERNETES_SERVICE_HOST"), os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    return f"https://{f'[{host}]' if ':' in host else host}:{port}" if host else None


class KubernetesApi:
    """It reads no file and opens no connection until it is asked something.

    `shape` is what to decode an object as: `dict`, or a struct that names only the fields of interest.
    """

    def __init__(self, settings: KubernetesSettings) -> None:
        self._server = settings.server or in_cluster_server()
        # A pod's own token goes to its own cluster only.
        self._token_file = settings.token_file or (None if settings.server else f"{SERVICE_ACCOUNT}/token")
        self._ca_file = settings.ca_file or (None if settings.server else f"{SERVICE_ACCOUNT}/ca.crt")
        self._timeout_s = settings.timeout_s
        self._http: httpx.Client | None = None

    def get(self, resource: Resource, name: str, shape: type[T], namespace: str | None = None) -> T:
        with self._ask("get", resource, resource.path(namespace, name)) as answer:
            return msgspec.json.decode(answer.read(), type=shape)

    def list(self, resource: Resource, shape: type[T], **query: str) -> Iterator[T]:
        """The objects of all namespaces, a page at a time. `query` is such as fieldSelector="a=b"."""
        for page in self.pages(resource, shape, **query):
            yield from page.items or ()

    def pages(self, resource: Resource, shape: type[T], **query: str) -> Iterator[Page[T]]:
        query["limit"] = str(PAGE_ITEMS)
        while True:
            with self._ask("list", resource, resource.path(), query) as answer:
                page = msgspec.json.decode(answer.read(), type=Page[shape])  # type: ignore[valid-type]
            yield page
            if not page.metadata.next_page:
                return
            query.pop("resourceVersion", None)
            query["continue"] = page.metadata.next_page

    def changes(self, resource: Resource, version: str) -> Iterator[Change]:
        """What happened since that version, for a second. Status 410: the server no longer remembers."""
        query = {"watch": "1", "resourceVersion": version, "timeoutSeconds": "1", "allowWatchBookmarks": "1"}
        with self._ask("watch", resource, resource.path(), query) as answer:
            # Not iter_lines, which also splits at characters that an annotation may hold.
            rest = b""
            for chunk in answer.iter_bytes():
                *lines, rest = (rest + chunk).split(b"\n")
                for line in lines:
                    change = msgspec.json.decode(line, type=Change)
                    if change.type == "ERROR":
                        status = msgspec.json.decode(change.object, type=_Status)
                        raise _refusal("watch", resource, status.code, status.message)
                    yield change

    def patch(
        self, resource: Resource, name: str, changes: Mapping[str, object], *, dry_run: bool = False
    ) -> dict[str, Any]:
        """A JSON merge patch: None removes a key. Name metadata.resourceVersion to get 409 on a race."""
        query = {"fieldManager": "gpulens"} | ({"dryRun": "All"} if dry_run else {})
        with self._ask("patch", resource, resource.path(name=name), query, changes) as answer:
            return msgspec.json.decode(answer.read(), type=dict[str, Any])

    def close(self) -> None:
        if self._http:
            self._http.close()
            self._http = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @contextmanager
    def _ask(
        self,
        verb: str,
        resource: Resource,
        path: str,
        query: Mapping[str, str] | None = None,
        changes: Mapping[str, object] | None = None,
    ) -> Iterator[httpx.Response]:
        method, headers = "GET", {}
        if verb == "patch":
            method, headers = "PATCH", {"Content-Type": "application/merge-patch+json"}
        try:
            http = self._http = self._http or self._connect()
            headers |= self._authorization()
            with http.stream(method, path, params=query, headers=headers, json=changes) as answer:
                if not answer.is_success:
                    raise _refusal(verb, resource, answer.status_code, _explanation(answer))
                yield answer
        except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
            self.close()  # so that a renewed CA is read
            raise self._unanswered(error) from None
        except msgspec.DecodeError as error:
            reason = f"the answer about {resource.plural} cannot be read ({error})"
            raise KubernetesError(reason, "Check that kubernetes.server is the API server.") from None

    def _connect(self) -> httpx.Client:
        if not self._server:
            fix = "Run in a pod, or set kubernetes.server, kubernetes.token_file and kubernetes.ca_file."
            raise KubernetesError("no API server is known", fix)
        if self._token_file and not self._server.startswith("https:"):
            raise KubernetesError("a token is not sent over plain HTTP", "Use https in kubernetes.server.")
        try:
            trust = ssl.create_default_context(cafile=self._ca_file)
        except OSError as error:
            fix = "Mount the service account's token, or point kubernetes.ca_file at the cluster's CA (PEM)."
            raise KubernetesError(f"cannot read the CA in {self._ca_file} ({error.strerror})", fix) from None
        # Older clusters' certificates lack extensions that Python 3.13 insists on, and kubectl does not.
        trust.verify_flags &= ~ssl.VERIFY_X509_STRICT
        # A proxy in the environment is meant for webhooks.
        return httpx.Client(
            base_url=self._server,
            verify=trust,
            timeout=self._timeout_s,
            trust_env=False,
            headers={"User-Agent": "gpulens", "Accept": "application/json"},
        )

    def _authorization(self) -> dict[str, str]:
        """Read each time, since the kubelet replaces the token about every hour."""
        if not self._token_file:
            return {}
        fix = "Mount the service account's token, or point kubernetes.token_file at one."
        try:
            token = Path(self._token_file).read_bytes().strip()
        except OSError as error:
            raise KubernetesError(f"cannot read {self._token_file} ({error.strerror})", fix) from None
        # The HTTP library would quote a malformed header in its error.
        if not _TOKEN.fullmatch(token):
            raise KubernetesError(f"{self._token_file} does not hold one token", fix)
        return {"Authorization": f"Bearer {token.decode()}"}

    def _unanswered(self, error: Exception) -> KubernetesError:
        untrusted = "CERTIFICATE_VERIFY_FAILED" in str(error)
        fix = "Point kubernetes.ca_file at the cluster's CA." if untrusted else _CHECK_SERVER
        return KubernetesError(f"no answer from {self._server} ({printable(str(error))[:200]})", fix)


def _explanation(answer: httpx.Response) -> str:
    try:
        return msgspec.json.decode(answer.read(), type=_Status).message
    except msgspec.DecodeError:
        return answer.reason_phrase


def _refusal(verb: str, resource: Resource, status: int, message: str) -> KubernetesError:
    said = printable(message[:400])
    group = resource.api_version.rpartition("/")[0]
    rule = f'{{apiGroups: ["{group}"], resources: [{resource.plural}], verbs: [{verb}]}}'
    fixes = {
        401: "The token is missing, has expired or is another cluster's: see kubernetes.token_file.",
        403: f"Add this rule to gpulens's ClusterRole: {rule}.",
        404: "Check the name, and kubernetes.server.",
        409: "Something else changed it meanwhile: try again.",
    }
    fix = fixes.get(status, "Check the API server's health and load.")
    return KubernetesError(
        f"the API server would not {verb} {resource.plural} ({status}: {said})", fix, status
    )
