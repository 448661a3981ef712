import logging
import subprocess
import sys

import pytest

from streams.atproto import compiled
from streams.cli.settings.loader import misspelt
from streams.cli.supervisor.process import _environment
from streams.doctor.machine import protocol_core


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Put a module of this source, or none, in the compiled core's place, and choose again."""

    def install(source):
        monkeypatch.setattr(compiled, "MODULE", name := f"core_{tmp_path.name}")
        if source:
            (tmp_path / f"{name}.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path)
        core, choice = compiled.load({})
        monkeypatch.setattr(compiled, "_choice", choice)
        return core

    return install


def test_a_core_of_this_interface_is_used(install):
    assert install(f"INTERFACE = {compiled.INTERFACE}")
    assert compiled.core_in_use().name == "compiled"
    assert protocol_core()[1:] == ("ok", "The compiled core verifies repos.", "")


def test_having_no_core_is_fine_and_doctor_says_how_to_add_it(install):
    assert install(None) is None
    assert compiled.core_in_use().name == "python"
    assert protocol_core().severity == "ok"
    assert "pip install ./native" in protocol_core().message


@pytest.mark.parametrize("source", ["INTERFACE = 0", "pass", "raise ImportError('wrong ELF')"])
def test_a_core_that_does_not_fit_is_not_used_and_is_warned_of(install, source, caplog):
    assert install(source) is None
    compiled.log_core()
    ((_, level, message),) = caplog.record_tuples
    assert level == logging.WARNING
    assert "pip install ./native" in message
    assert protocol_core().severity == "warning"


@pytest.mark.parametrize(("value", "name"), [("1", "python"), ("0", "compiled")])
def test_a_variable_turns_it_off_in_workers_too(compiled_core, value, name, monkeypatch):
    script = "from streams.atproto import compiled; print(compiled.core_in_use().name)"
    monkeypatch.setenv(compiled.OFF_VARIABLE, value)
    environment = _environment()
    assert (
        subprocess.check_output([sys.executable, "-c", script], env=environment, text=True).strip()
        == name
    )
    assert misspelt([compiled.OFF_VARIABLE]) == []
