from gpulens_core.settings.worker import WorkerSettings
from gpulens_pipeline.cadence import MIB, Cadence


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


def test_a_backlog_is_gathered_until_it_ends():
    cadence = just_committed()
    for now in range(5):
        cadence.gathered(2 * MIB, now)
        assert not cadence.step_due(now + 0.9, 1)
    cadence.gathered(10, 5)
    assert cadence.step_due(6, 1)


def test_a_backlog_that_never_ends_holds_a_step_back_only_so_long():
    cadence, due = just_committed(), []
    for now in range(11):
        cadence.gathered(MIB, now)
        due.append(cadence.step_due(now, 1))
    assert due == [False] * 10 + [True]


def test_many_partitions_share_one_bound_on_memory():
    cadence = just_committed()
    cadence.gathered(8 * MIB, 0)
    assert (cadence.step_due(0, 1), cadence.step_due(0, 64)) == (False, True)
    cadence.gathered(56 * MIB, 0)
    assert cadence.step_due(0, 1)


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
        step(cadence, 32 * MIB)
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
