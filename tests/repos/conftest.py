import pytest

pytest.register_assert_rewrite("tests.repos.stage")

from tests.repos.stage import Stage  # noqa: E402


@pytest.fixture
def stage():
    return Stage()
