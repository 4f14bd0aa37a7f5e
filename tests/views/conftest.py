import json
import sys

import pytest

from gpulens.cli import main
from gpulens_core.store.layout import Store


@pytest.fixture
def store(tmp_path):
    # The name is awkward for SQL and for globs.
    return Store.create(str(tmp_path / "it's [a] store*"))


class Cli:
    """The command line, in this process, over one store."""

    def __init__(self, store, capsys, monkeypatch):
        self._store, self._capsys, self._monkeypatch = store, capsys, monkeypatch

    def _run(self, arguments, status):
        self._monkeypatch.setattr(sys, "argv", ["gpulens", *arguments, "--store", str(self._store.root)])
        with pytest.raises(SystemExit) as stop:
            main()
        output = self._capsys.readouterr()
        assert stop.value.code == status, output.err
        return output

    def __call__(self, *arguments):
        return self._run(arguments, 0).out

    def json(self, *arguments):
        return json.loads(self(*arguments, "--json"), parse_constant=pytest.fail)

    def refused(self, *arguments):
        output = self._run(arguments, 2)
        assert output.out == ""
        return output.err


@pytest.fixture
def cli(store, capsys, monkeypatch):
    return Cli(store, capsys, monkeypatch)
