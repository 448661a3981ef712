from itertools import count

import pytest

from streams.net.grants import Grants, read_grants

HOST = "https://pds.example.com"


@pytest.fixture
def file(tmp_path):
    return tmp_path / "grants.yaml"


def test_each_form_of_grant_is_read_from_a_file_saved_on_windows(file):
    lines = [
        "\ufeff# staging",
        "PDS.example.com: {bearer: abc}",
        "",
        "ws://relay:2470: {username: admin, password: 0123}",
        "other.example.com: xyz  ",
    ]
    file.write_bytes("\r\n".join(lines).encode())
    assert read_grants(file) == {
        HOST: "Bearer abc",
        "http://relay:2470": "Basic YWRtaW46MDEyMw==",
        "https://other.example.com": "Bearer xyz",
    }


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a.com: {bearer: hunter2", "not valid YAML at line 1"),
        ("- hunter2", "must map each host"),
        ("a.com: ok\nu:hunter2@b.com: x", "Entry 2 .* does not name a host"),
        ("a.com: {password: hunter2}", "Entry 1 .* needs either"),
        ('a.com: "hunter2\\r\\nX-Evil: 1"', "Entry 1 .* needs either"),
    ],
)
def test_a_bad_file_is_explained_without_its_secrets(file, text, words):
    file.write_text(text)
    with pytest.raises(ValueError, match=words) as raised:
        read_grants(file)
    assert "hunter2" not in str(raised.value)


def test_only_a_changed_grant_for_that_host_is_new(file):
    file.write_text("pds.example.com: one")
    grants = Grants(file, count().__next__)
    mark = grants.fingerprint(HOST)
    assert mark == Grants(file).fingerprint(HOST)
    file.write_text("pds.example.com: one\nother.example.com: two")
    assert not grants.is_new(HOST, mark)
    file.write_text("pds.example.com: three")
    assert grants.is_new(HOST, mark)
    assert grants.authorization(HOST) == "Bearer three"


def test_an_unreadable_file_keeps_the_old_grants_and_is_logged_once(file, caplog):
    file.write_text("pds.example.com: one")
    grants = Grants(file, count().__next__)
    mark = grants.fingerprint(HOST)
    for spoil in (lambda: file.write_text("pds.example.com: [two"), file.unlink):
        spoil()
        assert grants.authorization(HOST) == "Bearer one"
        assert not grants.is_new(HOST, mark)
    assert len(caplog.records) == 2
    assert not Grants(file).is_new(HOST, mark)
