import pytest

from streams.atproto import compiled


@pytest.fixture
def compiled_core(monkeypatch, capfd):
    """Use the compiled core, and fail if it panics, which would otherwise pass for declining."""
    core, choice = compiled.load({})
    if core is None:
        pytest.skip(f"{choice.sentence} {choice.remedy}")
    monkeypatch.setattr(compiled, "core", core)
    yield core
    assert "panicked" not in capfd.readouterr().err


@pytest.fixture
def python_core(monkeypatch):
    monkeypatch.setattr(compiled, "core", None)


@pytest.fixture(params=["python", "compiled"])
def either_core(request):
    request.getfixturevalue(f"{request.param}_core")
