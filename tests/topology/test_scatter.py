"""The short cut to a node's best set of GPUs, against trying every set."""

import random
from itertools import combinations

from gpulens_core.records import Subject
from gpulens_core.topology import Scatter
from gpulens_producers.collectors.topology.kernel import Slot
from gpulens_producers.collectors.topology.layout import Card, Layout, Seat
from gpulens_producers.collectors.topology.placement import scatter


def islands(links, gpus):
    label = {gpu: gpu for gpu in gpus}
    for _ in gpus:
        for one, other in links:
            if one in label and other in label:
                label[one] = label[other] = min(label[one], label[other])
    return len(set(label.values()))


def by_trying_every_set(links, sockets, held):
    def cost(gpus):
        return islands(links, gpus), len({sockets[gpu] for gpu in gpus})

    own, best = cost(held), min(map(cost, combinations(sockets, len(held))))
    if own[0] == 1 or own == best:
        return Scatter.NONE
    return Scatter.NO_NVLINK if best[0] < own[0] else Scatter.SOCKETS


def test_any_wiring():
    chance, seen = random.Random(5), set()
    for _ in range(300):
        sockets = {gpu: chance.randrange(3) for gpu in "abcdefg"}
        links = chance.sample(list(combinations(sockets, 2)), chance.randrange(7))
        held = chance.sample(list(sockets), chance.randint(2, 7))
        seats = {
            gpu: Seat(
                Card(Subject(), split=False, nvlinks=frozenset()),
                Slot(socket=frozenset([socket])),
                frozenset(end for link in links if gpu in link for end in link) - {gpu},
                peers_known=True,
            )
            for gpu, socket in sockets.items()
        }
        level = scatter(Layout(seats, {}), held)
        assert level == by_trying_every_set(links, sockets, held), (links, sockets, held)
        seen.add(level)
    assert seen == set(Scatter)
