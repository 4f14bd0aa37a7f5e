"""GPUs that are handed out through Dynamic Resource Allocation."""

from typing import NamedTuple

from gpulens_core.kubernetes_api import Resource
from gpulens_producers.kubernetes.objects import Fields, Object

DRIVER = "gpu.nvidia.com"
_VERSIONS = ("resource.k8s.io/v1", "resource.k8s.io/v1beta1")  # from Kubernetes 1.34, and 1.32
SLICES = tuple(Resource(version, "resourceslices") for version in _VERSIONS)
CLAIMS = tuple(Resource(version, "resourceclaims") for version in _VERSIONS)


class Claimed(NamedTuple):
    pool: str
    device: str


class PoolDevice(NamedTuple):
    name: Claimed
    node: str | None
    uuid: str | None  # a MIG slice that is made on demand has none
    parent_uuid: str | None
    model: str | None


class _Attribute(Fields, frozen=True):
    string: str | None = None


class _Basic(Fields, frozen=True):
    attributes: dict[str, _Attribute] | None = None


class _Device(_Basic, frozen=True):
    name: str = ""
    basic: _Basic = _Basic()  # where v1beta1 keeps the attributes

    def text(self, name: str) -> str | None:
        attributes = self.attributes or self.basic.attributes or {}
        return attributes.get(name, attributes.get(f"{DRIVER}/{name}", _Attribute())).string


class _Pool(Fields, frozen=True):
    name: str = ""


class _SliceSpec(Fields, frozen=True):
    driver: str = ""
    node_name: str | None = None
    pool: _Pool = _Pool()
    devices: tuple[_Device, ...] | None = None


class Slice(Object, frozen=True):
    spec: _SliceSpec = _SliceSpec()


class _Result(Fields, frozen=True):
    driver: str
    pool: str
    device: str
    admin_access: bool | None = None  # a monitor's, which takes nothing from others


class _Results(Fields, frozen=True):
    results: tuple[_Result, ...] = ()


class _Allocation(Fields, frozen=True):
    devices: _Results = _Results()


class _ClaimStatus(Fields, frozen=True):
    allocation: _Allocation = _Allocation()


class Claim(Object, frozen=True):
    status: _ClaimStatus = _ClaimStatus()


def offered(resource_slice: Slice) -> tuple[PoolDevice, ...]:
    spec = resource_slice.spec
    return tuple(
        PoolDevice(
            Claimed(spec.pool.name, device.name),
            spec.node_name,
            *map(device.text, ("uuid", "parentUUID", "productName")),
        )
        for device in spec.devices or ()
        if spec.driver == DRIVER
    )


def taken(claim: Claim) -> tuple[Claimed, ...]:
    results = claim.status.allocation.devices.results
    return tuple(
        Claimed(one.pool, one.device) for one in results if one.driver == DRIVER and not one.admin_access
    )
