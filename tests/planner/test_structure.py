"""The plan's promises, against a checker that shares no code with it and adds up every second afresh."""

import math
import random
from collections import Counter
from dataclasses import replace

import pytest

from gpulens_planner.plan.model import Limit, Obstacle, Request, Reservation, Slot
from gpulens_planner.plan.plan import OVERRUN_S, Plan

TICK = OVERRUN_S  # all times are multiples of it, so trying each tick is exhaustive
LAST_RULE = 30
GROUPS = [frozenset(), frozenset("a"), frozenset("b"), frozenset("ab")]


def ticks(start_s, end_s):
    return range(int(start_s // TICK), int(end_s // TICK))


def during(rule, tick):
    return any(start <= tick * TICK < end for start, end in rule.periods)


class Site:
    """A small random cluster, and the checker."""

    def __init__(self, rng):
        self.rng, self.out, self.requests = rng, set(), {}
        self.nodes = {
            f"n{number}": {
                "cpus": rng.choice([2, 4, 8]),
                "disk": rng.choice([3, 2**62]),
                "gpus": rng.choice([0, 2]),
            }
            for number in range(rng.randint(1, 5))
        }
        self.reservations = [
            Reservation(f"r{number}", self.periods(), self.some_nodes(), rng.choice(GROUPS))
            for number in range(rng.randint(0, 2))
        ]
        self.limits = [Limit("solver", {"solver": 2}, kind="licence")] + [
            Limit(f"l{number}", {"cpus": rng.randint(0, 8), "gpus": 2}, self.periods(), rng.choice(GROUPS))
            for number in range(rng.randint(0, 3))
        ]

    def periods(self):
        edges = [tick * TICK for tick in sorted(self.rng.sample(range(LAST_RULE), 4))]
        return (edges[0], edges[1]), (edges[2], edges[3] if self.rng.random() < 0.9 else math.inf)

    def some_nodes(self):
        return self.rng.choice([None, frozenset(node for node in self.nodes if self.rng.random() < 0.7)])

    def request(self, now_s):
        rng = self.rng
        return Request(
            each={
                "cpus": rng.randint(1, 4),
                "disk": rng.choice([0, 2, 2**61]),
                "gpus": rng.choice([0, 0, 1]),
            },
            duration_s=rng.randint(1, 6) * TICK,
            node_count=rng.choice([1, 1, 1, 2, 3]),
            among=self.some_nodes(),
            shared={"solver": rng.choice([0, 0, 1, 2])},
            owners=rng.choice(GROUPS),
            begin_s=now_s + rng.choice([-9, 0, 0, 5]) * TICK,
            deadline_s=now_s + rng.choice([math.inf, math.inf, 6, 15]) * TICK,
        )

    def charges(self, request):
        for limit in self.limits:
            if not limit.owners or limit.owners & request.owners:
                for name in limit.most:
                    if amount := request.each.get(name, 0) * request.node_count + request.shared.get(name, 0):
                        yield limit, name, amount

    def use(self, slots):
        used = Counter()
        for key, slot in slots.items():
            request = self.requests[key]
            amounts = [(node, name, n) for node in slot.nodes for name, n in request.each.items()]
            amounts += [(limit.name, name, n) for limit, name, n in self.charges(request)]
            for tick in ticks(slot.start_s, slot.end_s):
                for where, name, amount in amounts:
                    used[where, name, tick] += amount
        return used

    def usable(self, request, start_s, used):
        """The nodes that it could have from then, beside what is used."""
        span = ticks(start_s, start_s + request.duration_s)
        if not request.begin_s <= start_s <= request.deadline_s - request.duration_s or any(
            during(limit, tick) and used[limit.name, name, tick] + amount > limit.most[name]
            for limit, name, amount in self.charges(request)
            for tick in span
        ):
            return set()
        shut = [each for each in self.reservations if not each.owners & request.owners]
        shut = [each.nodes for each in shut if any(during(each, tick) for tick in span)]
        return {
            node
            for node, has in self.nodes.items()
            if node not in self.out
            and (request.among is None or node in request.among)
            and not any(nodes is None or node in nodes for nodes in shut)
            and all(
                used[node, name, t] + n <= has[name] for name, n in request.each.items() if n for t in span
            )
        }

    def earliest(self, request, now_s, used):
        last = max([LAST_RULE, now_s // TICK + 5, *(tick for _, _, tick in used)]) + 2
        starts = (tick * TICK for tick in ticks(now_s, last * TICK))
        return next((s for s in starts if len(self.usable(request, s, used)) >= request.node_count), None)

    def check(self, plan):
        used = self.use(plan.running() | plan.slots())
        for key, slot in plan.slots().items():
            request = self.requests[key]
            assert slot.start_s >= plan.now_s
            assert slot.end_s == slot.start_s + request.duration_s
            assert len(set(slot.nodes)) == request.node_count
            used.subtract(own := self.use({key: slot}))
            assert set(slot.nodes) <= self.usable(request, slot.start_s, used)
            used.update(own)


def submit(site, plan, waiting):
    key = len(site.requests)
    repeats = key and site.rng.random() < 0.3
    request = site.requests[key] = site.requests[key - 1] if repeats else site.request(plan.now_s)
    before = dict(plan.slots())
    expected = site.earliest(request, plan.now_s, site.use(plan.running() | before))
    slot = plan.add(key, request)
    waiting.add(key)
    assert (slot and slot.start_s) == expected
    assert {other: plan.slots()[other] for other in before} == before


def free_room(site, plan, waiting, happen):
    before = {key: slot for key, slot in plan.slots().items() if key in waiting}
    happen()
    after, running = plan.slots(), site.use(plan.running())
    assert all(after[key].start_s <= before[key].start_s for key in before)
    # Jobs move one at a time, so each must do as well as if the others held both their old slots and new.
    for key in waiting:
        others = [{other: slot for other, slot in each.items() if other != key} for each in (before, after)]
        best = site.earliest(site.requests[key], plan.now_s, sum(map(site.use, others), running))
        assert best is None or after[key].start_s <= best
    return after != before


def play(seed, seen):
    rng = random.Random(seed)
    site, waiting = Site(rng), set()
    plan = Plan(site.nodes, site.reservations, site.limits)
    for _ in range(40):
        event = rng.choices(["submit", "end", "cancel", "node", "tick"], [10, 2, 1, 1, 6])[0]
        if event == "submit":
            submit(site, plan, waiting)
        elif event == "tick":
            seen.update(tick(site, plan))
        elif event == "node" and (node := rng.choice(sorted(site.nodes))) not in site.out:
            site.out.add(node)
            before = dict(plan.slots())
            plan.set_out(node, True)
            assert any(node in slot.nodes for slot in before.values()) or plan.slots() == before
            seen["displaced"] += plan.slots() != before
        elif event == "node":
            site.out.remove(node)
            seen["moved up"] += free_room(site, plan, waiting, lambda node=node: plan.set_out(node, False))
        elif keys := sorted(plan.running() if event == "end" else plan.slots()):
            waiting.discard(key := rng.choice(keys))
            seen["moved up"] += free_room(site, plan, waiting, lambda key=key: plan.remove(key))
        site.check(plan)
        for key in waiting:
            slot, obstacles = plan.slots().get(key), plan.obstacles(key)
            assert bool(obstacles) == (not slot or slot.start_s > plan.now_s)
            seen.update(kind for kind, _ in obstacles)
        if rng.random() < 0.95:
            waiting -= set(plan.start_due())


def tick(site, plan):
    before, now_s = dict(plan.slots()), plan.now_s + TICK
    ended = [key for key, slot in plan.running().items() if slot.end_s == now_s]
    overruns = [key for key in ended if site.rng.random() < 0.5]
    plan.advance(now_s)
    for key in set(ended) - set(overruns):
        plan.remove(key)
    assert all(plan.running()[key].end_s == now_s + OVERRUN_S for key in overruns)
    if not overruns and all(slot.start_s >= now_s for slot in before.values()):
        assert plan.slots() == before
    return ["delayed"] * (plan.slots() != before)


def test_every_plan_is_sound_and_every_start_is_the_earliest():
    seen = Counter()
    for seed in range(120):
        try:
            play(seed, seen)
        except AssertionError as error:
            error.add_note(f"seed {seed}")
            raise
    events = {"moved up", "displaced", "delayed"}
    kinds = {"resource", "reservation", "limit", "licence", "nodes_out", "size", "begin", "deadline"}
    assert {name for name, count in seen.items() if count >= 20} == events | kinds


def whole(duration_s, **fields):
    return Request({"cpus": 4}, duration_s, **fields)


def starts(plan):
    return {key: slot.start_s for key, slot in plan.slots().items()}


def test_an_overrun_shifts_the_queue_and_keeps_its_order():
    plan = Plan({"n": {"cpus": 4}})
    for key in "abc":
        plan.add(key, whole(1000))
    assert plan.start_due() == ["a"]
    plan.advance(1000)
    assert starts(plan) == {"b": 1300, "c": 2300}
    plan.advance(1100)
    plan.remove("a")
    assert starts(plan) == {"b": 1100, "c": 2100}


def test_a_job_that_can_wait_gives_way_to_a_deadline_when_a_node_goes_out():
    plan = Plan({"n1": {"cpus": 4}, "n2": {"cpus": 4}})
    plan.add("patient", whole(100))
    plan.add("urgent", whole(100, deadline_s=150))
    plan.set_out("n2", True)
    assert starts(plan) == {"urgent": 0, "patient": 100}


def test_jobs_with_no_gpu_keep_off_gpu_nodes_while_there_are_others():
    plan = Plan({"a-gpu": {"cpus": 4, "gpus": 1}, "z-cpu": {"cpus": 8}})
    assert [plan.add(key, whole(10)).nodes for key in range(3)] == [("z-cpu",), ("z-cpu",), ("a-gpu",)]


def test_a_running_job_may_overdraw_a_limit_and_stops_only_those_that_need_the_same():
    plan = Plan({"n": {"cpus": 8, "gpus": 4}}, limits=[Limit("cut", {"cpus": 8, "gpus": 1})])
    plan.adopt("old", Request({}, 50), {"n": {"cpus": 4, "gpus": 2}})
    assert plan.add("cpu", whole(10)) == Slot(0, 10, ("n",))
    assert plan.add("gpu", Request({"gpus": 1}, 10)).start_s == 50
    assert plan.obstacles("gpu") == [Obstacle("limit", "cut")]


@pytest.mark.parametrize(
    ("change", "obstacle"),
    [
        ({"each": {"fpga": 1}}, ("size", None)),
        ({"node_count": 3}, ("size", None)),
        ({"node_count": 2}, ("nodes_out", None)),
        ({"deadline_s": 9}, ("deadline", None)),
        ({"shared": {"solver": 2}}, ("licence", "solver")),
        ({"duration_s": 101}, ("reservation", "retired")),
    ],
)
def test_a_job_with_no_start_is_told_why(change, obstacle):
    nodes, licence = {"n1": {"cpus": 4}, "n2": {"cpus": 4}}, Limit("solver", {"solver": 1}, kind="licence")
    plan = Plan(nodes, [Reservation("retired", ((100, math.inf),))], [licence])
    plan.set_out("n2", True)
    assert plan.add("job", replace(whole(10), **change)) is None
    assert plan.obstacles("job") == [obstacle]
