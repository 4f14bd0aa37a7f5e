"""The policies. Each says which of a node's GPUs a pod would get, and how good a home that node is."""

import numpy as np
import polars as pl

from gpulens_planner.pack.cluster import ROUNDING, WHOLE, Cluster, Flags, Floats, Ints, Pod, pods_of


class Policy:
    """A score may depend on nothing but the pod and that node, since it is kept until the node changes."""

    first_of_equals = True  # or else any of the nodes with the best score

    def __init__(self, cluster: Cluster, typical: pl.DataFrame, chance: np.random.Generator) -> None:
        self.cluster = cluster
        self.chance = chance

    def offers(self, pod: Pod, nodes: Ints) -> tuple[Floats, Flags]:
        """For each of these nodes, which all have room: its score, and the GPUs to take."""
        raise NotImplementedError

    def lowest(self, pod: Pod, nodes: Ints, keys: Ints | Floats) -> Flags:
        """As many GPUs as the pod wants, of those with room for it, by rising key and then by index."""
        keys = np.where(self.cluster.free[nodes] >= pod.share, keys, np.inf)
        return keys.argsort(axis=1, kind="stable").argsort(axis=1) < pod.gpus


class Random(Policy):
    first_of_equals = False

    def offers(self, pod: Pod, nodes: Ints) -> tuple[Floats, Flags]:
        keys = self.chance.random((len(nodes), self.cluster.free.shape[1]))
        return np.zeros(len(nodes)), self.lowest(pod, nodes, keys)


class BestFit(Policy):
    """The node with least left, CPUs and GPUs each counting as a share of the most that any node has."""

    def __init__(self, cluster: Cluster, typical: pl.DataFrame, chance: np.random.Generator) -> None:
        super().__init__(cluster, typical, chance)
        self._most_cpus = cluster.cpus.max(where=np.isfinite(cluster.cpus), initial=ROUNDING)

    def offers(self, pod: Pod, nodes: Ints) -> tuple[Floats, Flags]:
        free = self.cluster.free[nodes]
        cpus_left = np.minimum((self.cluster.cpus[nodes] - pod.cpus) / self._most_cpus, 1)
        gpus_left = (free.sum(axis=1) - pod.gpus * pod.share) / (free.shape[1] * WHOLE)
        return _points(1 - (cpus_left + gpus_left) / 2), self.lowest(pod, nodes, free)


class Fgd(Policy):
    """Fragmentation gradient descent (Weng et al., USENIX ATC 2023): where fragmentation grows least."""

    def __init__(self, cluster: Cluster, typical: pl.DataFrame, chance: np.random.Generator) -> None:
        super().__init__(cluster, typical, chance)
        typical = typical.filter(pl.col("gpus") > 0)  # the others can use no GPU, wherever they go
        pods = pods_of(typical)
        self._shares, self._share_of = np.unique([pod.share for pod in pods], return_inverse=True)
        self._gpus = typical["gpus"].to_numpy()
        self._cpus = np.array([pod.cpus for pod in pods]) - ROUNDING
        self._memory = np.array([pod.memory_bytes for pod in pods])
        of_model = np.array([cluster.of_models(pod.models) for pod in pods]).reshape(-1, len(cluster.gpus))
        self._weights = of_model.T * typical["share"].to_numpy()

    def fragmentation(self, nodes: Ints, free: Ints, cpus: Floats, memory: Floats) -> Floats:
        """Each node's part of `gpulens_planner.fragmentation.unusable`, in GPUs, were this free on it."""
        room = free[:, None, :] >= self._shares[:, None]
        fitting = np.einsum("nsg->ns", room, dtype=np.int64)[:, self._share_of]
        usable = np.einsum("nsg,ng->ns", room, free)[:, self._share_of]
        fits = (fitting >= self._gpus) & (cpus[:, None] >= self._cpus) & (memory[:, None] >= self._memory)
        unusable: Floats = free.sum(axis=1) - (usable * fits * self._weights[nodes]).sum(axis=1)
        return unusable / WHOLE

    def preference(self, pod: Pod, nodes: Ints) -> Ints:
        """Of GPUs that are otherwise as good, those with the lower key are taken."""
        return self.cluster.free[nodes]

    def offers(self, pod: Pod, nodes: Ints) -> tuple[Floats, Flags]:
        free, keys = self.cluster.free[nodes], self.preference(pod, nodes)
        if pod.gpus != 1 or pod.share == WHOLE:
            taken = self.lowest(pod, nodes, keys)
            return self._scores(pod, nodes, np.arange(len(nodes)), taken), taken
        rows, gpus = np.nonzero(free >= pod.share)
        scores = np.full(free.shape, -np.inf)
        scores[rows, gpus] = self._scores(pod, nodes, rows, gpus[:, None] == np.arange(free.shape[1]))
        best = scores.max(axis=1)
        return best, self.lowest(pod, nodes, np.where(scores == best[:, None], keys, np.inf))

    def _scores(self, pod: Pod, nodes: Ints, rows: Ints, taken: Flags) -> Floats:
        """For each choice of GPUs, where `rows` says which of the nodes it is on."""
        free, cpus, memory = self.cluster.free[nodes], self.cluster.cpus[nodes], self.cluster.memory[nodes]
        before = self.fragmentation(nodes, free, cpus, memory)
        after = self.fragmentation(
            nodes[rows],
            free[rows] - taken * pod.share,
            cpus[rows] - pod.cpus,
            memory[rows] - pod.memory_bytes,
        )
        return _points(1 / (1 + np.exp(after - before[rows])))


class Topology(Fgd):
    """FGD among the places that span the fewest groups, and within a node the fullest group that will do."""

    def preference(self, pod: Pod, nodes: Ints) -> Ints:
        free = self.cluster.free[nodes]
        slots = free.shape[1]
        missing = np.maximum(pod.gpus - self.cluster.group_sums(nodes, free >= pod.share), 0)
        fullest = missing * (slots * WHOLE + 1) + self.cluster.group_sums(nodes, free)
        keys: Ints = fullest * slots + self.cluster.group[nodes]
        return keys

    def offers(self, pod: Pod, nodes: Ints) -> tuple[Floats, Flags]:
        scores, taken = super().offers(pod, nodes)
        if pod.gpus > 1:
            scores -= 101 * self.cluster.groups_spanned(nodes, taken)
        return scores, taken


def _points(score: Floats) -> Floats:
    """Whole points, as in Kubernetes. Near ties then go to the first node, which keeps others empty."""
    return np.floor(100 * score + ROUNDING)


POLICIES: dict[str, type[Policy]] = {"best-fit": BestFit, "fgd": Fgd, "topology": Topology, "random": Random}
