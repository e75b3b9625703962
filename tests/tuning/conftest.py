import shutil
from pathlib import Path

import pytest

from opkiln.cli import main


@pytest.fixture
def spec(tmp_path, monkeypatch, quick_cc):
    """rows.yaml in the current folder, with the op `rows` and a graph of it, `model`."""
    monkeypatch.chdir(tmp_path)
    return Path(shutil.copy(Path(__file__).with_name("rows.yaml"), "rows.yaml"))


@pytest.fixture
def command(capsys):
    """Runs a command line. Gives the status, the output and the errors."""

    def run(line):
        with pytest.raises(SystemExit) as stopped:
            main(line.split())
        return (stopped.value.code, *capsys.readouterr())

    return run
