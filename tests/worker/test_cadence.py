import pytest

from gpulens_core.settings.worker import WorkerSettings
from gpulens_pipeline.cadence import MIB, Cadence, crowded


def just_committed():
    cadence = Cadence(WorkerSettings())
    cadence.committed(0, output=True, snapshot=True)
    return cadence


def step(cadence, size):
    cadence.gathered(size, 0)
    cadence.stepped()


def test_records_are_gathered_for_a_while_from_the_first():
    cadence = just_committed()
    assert not cadence.step_due(100, 1)
    cadence.gathered(10, 100)
    cadence.gathered(10, 101.5)
    assert not cadence.step_due(101.9, 1)
    assert cadence.step_due(102, 1)
    cadence.stepped()
    assert not cadence.step_due(200, 1)


def after_a_step_of(seconds, busy_share=0.8):
    cadence = Cadence(WorkerSettings(), busy_share)
    cadence.worked(0, seconds)
    cadence.gathered(10, seconds)
    return cadence


def first_due(cadence, partitions, **options):
    return next(now for now in range(99) if cadence.step_due(now, partitions, **options))


def test_steps_grow_larger_only_where_they_would_fill_the_time():
    assert first_due(after_a_step_of(0), 8) == 2
    assert first_due(after_a_step_of(2), 8) == 10  # four pairs of 2 s, in 80% of the time
    assert first_due(after_a_step_of(2), 2) == 4
    assert first_due(after_a_step_of(1, busy_share=0.1), 1) == 10


def test_slow_steps_hold_the_next_back_only_so_long_and_an_event_not_at_all():
    assert first_due(after_a_step_of(9), 8) == 20
    assert first_due(after_a_step_of(9), 8, pressing=True) == 11


def test_a_full_or_hurried_step_waits_for_nothing():
    cadence = after_a_step_of(9)
    cadence.hurry()
    assert first_due(cadence, 8) == 0
    cadence.stepped()
    cadence.gathered(95 * MIB, 9)
    assert first_due(cadence, 8) == 20
    cadence.gathered(MIB, 9)
    assert first_due(cadence, 8) == 0


@pytest.mark.parametrize(("partitions", "least_mib"), [(8, 72), (64, 10)])
def test_many_partitions_share_one_bound_on_memory_and_take_turns(partitions, least_mib):
    gathered, steps = dict.fromkeys(range(partitions), 0), []
    for _ in range(2000):
        gathered = {index: size + 16 * MIB // partitions for index, size in gathered.items()}
        for index in crowded(gathered):
            steps.append(gathered[index])
            gathered[index] = 0
        assert sum(gathered.values()) < 384 * MIB
    assert min(steps[-partitions:]) >= least_mib * MIB


def test_a_partition_with_nothing_gathered_is_never_hurried():
    assert crowded({0: 0, 1: 400 * MIB}) == [1]


def test_the_first_output_waits_for_nothing_even_after_a_commit_of_state_alone():
    cadence = Cadence(WorkerSettings())
    assert cadence.snapshot_due(0)
    cadence.committed(0, output=False, snapshot=True)
    assert cadence.output_due(0, 1, urgent=False)


def test_output_waits_for_the_interval_or_if_urgent_for_a_second():
    cadence = just_committed()
    assert [cadence.output_due(now, 1, urgent=False) for now in (29, 30)] == [False, True]
    assert [cadence.output_due(now, 1, urgent=True) for now in (0.9, 1)] == [False, True]
    assert [cadence.snapshot_due(now) for now in (299, 300)] == [False, True]


def test_much_buffered_output_is_committed():
    cadence, due = just_committed(), []
    for _ in range(4):
        step(cadence, 16 * MIB)
        due.append(cadence.output_due(0, 1, urgent=False))
    assert due == [False, False, False, True]


def test_the_end_of_a_backlog_is_committed_but_an_uneven_flow_is_not():
    cadence = just_committed()
    for size in (MIB // 2, 100, 3 * MIB, 2 * MIB, 4 * MIB):
        step(cadence, size)
        assert not cadence.output_due(5, 1, urgent=False)
    step(cadence, 1000)
    assert cadence.output_due(5, 1, urgent=False)
    cadence.committed(5, output=True, snapshot=False)
    step(cadence, 10)
    assert not cadence.output_due(10, 1, urgent=False)
