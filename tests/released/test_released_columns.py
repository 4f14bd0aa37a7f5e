"""State of version 4, whose ledger is in columns, carries on as that of version 3 does."""

from released import test_released_tidied as tidied


def test_a_ledger_in_columns_opens_and_carries_on(tmp_path):
    tidied.test_a_tidied_store_opens_and_carries_on_from_recorded_messages("v4", tmp_path)
