"""From flags, variables and a file to `Settings`."""

from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from streams.cli import main
from streams.cli.errors import UsageError
from streams.cli.settings import options, tap_compat
from streams.settings import Settings


@options.command(main=("did",), more=options.EVERY_SETTING, tap_flags=True)
def probe(raw):
    return raw


def chosen(*arguments):
    return probe.main(list(map(str, arguments)), standalone_mode=False)


def settings(*arguments):
    return chosen(*arguments).settings()


def refusal(*arguments):
    with pytest.raises(UsageError) as caught:
        settings(*arguments)
    return caught.value.message


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(content):
        Path("s.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return "--config=s.yaml"

    return write


def test_with_nothing_given_the_defaults_hold():
    assert settings() == Settings()


def test_a_flag_beats_a_variable_which_beats_taps_which_beats_the_file(file, monkeypatch):
    config = file("retry-timeout: 1")
    assert settings(config).retry_timeout == 1
    monkeypatch.setenv("TAP_RETRY_TIMEOUT", "2s")
    assert settings(config).retry_timeout == 2
    monkeypatch.setenv("STANDPIPE_RETRY_TIMEOUT", "3")
    assert settings(config).retry_timeout == 3
    assert settings(config, "--retry-timeout", "1m30s").retry_timeout == 90


def test_a_renamed_setting_keeps_its_former_spelling_everywhere(file, monkeypatch):
    assert settings("--pace", "1").commit_interval == 1
    assert settings(file("pace: 2")).commit_interval == 2
    assert Settings(pace=3).commit_interval == 3
    monkeypatch.setenv("STANDPIPE_PACE", "4")
    assert (settings().commit_interval, chosen().warnings) == (4, [])
    assert settings("--commit-interval", "5").commit_interval == 5


def test_a_list_from_a_higher_source_replaces_a_lower_ones(file, monkeypatch):
    config = file("workers: {hosts: 3}\ndid: [did:plc:a]")
    monkeypatch.setenv("STANDPIPE_DID", "did:plc:b, did:plc:c")
    found = settings(config, "--workers", "repos=2,identity=4")
    assert found.did == ("did:plc:b", "did:plc:c")
    assert found.workers == {"repos": 2, "identity": 4}


def test_a_switch_can_be_turned_off_again(file):
    config = file("full_network: yes")
    assert settings(config).full_network
    assert not settings(config, "--no-full-network").full_network
    assert not settings(config, "--full-network=false").full_network


def test_a_variable_can_name_the_file(file, monkeypatch):
    file("page-size: 7")
    monkeypatch.setenv("STANDPIPE_CONFIG", "s.yaml")
    assert settings().page_size == 7


@pytest.mark.parametrize(
    "content",
    [
        b"topic-prefix: a.\nfull_network: true\n",
        b"\xef\xbb\xbftopic_prefix: a.  \r\n\r\n# note\r\nfull-network: True\r\n",
        "topic-prefix: a.\nfull-network: on\nbroker:\n".encode("utf-16"),
        b'{"topic_prefix": "a.", "full_network": true, "from-start": true}',
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(file, content):
    assert settings(file(content)) == Settings(topic_prefix="a.", full_network=True)


@pytest.mark.parametrize("content", ["", "# nothing yet\n", "---\n"])
def test_an_empty_file_sets_nothing(file, content):
    assert settings(file(content)) == Settings()


@pytest.mark.parametrize("password", ["0123", "no", "1:30", "1e3"])
def test_yaml_does_not_reinterpret_a_password(file, password):
    found = settings(file(f"admin-password: {password}"))
    assert found.admin_password.get_secret_value() == password


@pytest.mark.parametrize(
    ("content", "sentence"),
    [
        ("\nful-network: true", "`ful-network` on line 2 of s.yaml is not a setting: did you mean"),
        ("did: a.test\ndid: b.test", "`did` on line 2 of s.yaml is given twice"),
        ("page-size: many", "`page-size` on line 1 of s.yaml is wrong: it should be a valid int"),
        ("did: [a.test\nplc: x", "Line 2 of s.yaml is not valid YAML"),
        ("- did:plc:a", "s.yaml must hold lines of `name: value`"),
        ("did: !!python/name:os.getcwd", "Line 1 of s.yaml is not valid YAML"),
        ("page-size: !!int x", "Line 1 of s.yaml is not valid YAML"),
        (b"contact: caf\xe9", "s.yaml is not YAML text"),
        ("did: " + "[" * 1000, "s.yaml is nested too deeply"),
    ],
    ids=lambda value: value[:20],
)
def test_a_wrong_file_is_named_with_its_line(file, content, sentence):
    assert refusal(file(content)).startswith(sentence)


def test_a_no_break_space_is_pointed_out(file):
    assert refusal(file("plc:\xa0x\ndid: a.test")).endswith("line 1 has a no-break space.")


def test_a_missing_file_is_named(tmp_path):
    assert "No such file" in refusal("--config", tmp_path / "absent.yaml")


@pytest.mark.parametrize(
    ("arguments", "sentence"),
    [
        (["--bind", "2480"], "--bind is wrong: '2480' is not HOST:PORT"),
        (["--collection", "app.bsky*"], "--collection is wrong: 'app.bsky*' is neither an NSID"),
        (["--relay", "ftp://x.test"], "--relay is wrong: "),
        (["--workers", "repo=2"], "--workers is wrong: it should be 'firehose', 'hosts', "),
        (["--workers", "repos=0"], "--workers is wrong: it should be greater than 0, not '0'."),
        (["--topic-prefix", "a b"], "--topic-prefix is wrong: it must match"),
        (["--signal", "a.b.c", "--full-network"], "--signal picks some repos while"),
    ],
)
def test_a_wrong_flag_is_named(arguments, sentence):
    assert refusal(*arguments).startswith(sentence)


def test_a_wrong_variable_is_named(monkeypatch):
    monkeypatch.setenv("STANDPIPE_FULL_NETWORK", "maybe")
    assert (
        refusal() == "STANDPIPE_FULL_NETWORK is wrong: it should be a valid boolean, not 'maybe'."
    )


def test_a_misspelt_variable_is_pointed_out_and_one_from_kubernetes_is_not(monkeypatch):
    monkeypatch.setenv("STANDPIPE_FUL_NETWORK", "1")
    monkeypatch.setenv("STANDPIPE_SERVICE_HOST", "10.0.0.1")
    assert chosen().warnings == [
        "STANDPIPE_FUL_NETWORK is ignored: did you mean STANDPIPE_FULL_NETWORK?"
    ]


def test_taps_flags_and_variables_mean_the_same_as_ours(monkeypatch):
    ours = Settings(
        relay="https://relay.test",
        plc="https://plc.test",
        signal="a.b.c",
        collection="a.b.*,d.e.f",
        disable_acks=True,
    )
    flags = ["--relay-url=https://relay.test", "--plc-url=https://plc.test", "--disable-acks=true"]
    assert settings(*flags, "--signal-collection=a.b.c", "--collection-filters=a.b.*,d.e.f") == ours
    monkeypatch.setenv("TAP_RELAY_URL", "https://relay.test")
    monkeypatch.setenv("ATP_PLC_HOST", "https://plc.test")
    monkeypatch.setenv("TAP_SIGNAL_COLLECTION", "a.b.c")
    monkeypatch.setenv("TAP_COLLECTION_FILTERS", "a.b.*,d.e.f")
    monkeypatch.setenv("TAP_DISABLE_ACKS", "true")
    assert settings() == ours


def test_taps_other_settings_are_accepted_and_said_to_be_ignored(monkeypatch):
    monkeypatch.setenv("TAP_RESYNC_PARALLELISM", "9")
    raw = chosen("--db-url", "postgres://user:secret@db/tap", "--no-replay")
    assert raw.settings() == Settings()
    assert [warning.split()[0] for warning in raw.warnings] == [
        "--db-url",
        "TAP_RESYNC_PARALLELISM",
        "--no-replay",
    ]
    assert "secret" not in str(raw.warnings)


def test_taps_names_lead_to_real_settings():
    assert {*tap_compat.FLAGS, *tap_compat.VARIABLES.values()} <= set(Settings.model_fields)


def help_of(*arguments):
    result = CliRunner().invoke(main.standpipe, arguments)
    assert result.exit_code == 0, result.exception
    return result.output


@pytest.mark.parametrize("name", main.COMMANDS)
def test_every_command_has_help_that_fits_a_screen_or_two(name):
    assert len(help_of(name, "--help").splitlines()) < 70
    command = main.standpipe.get_command(click.Context(main.standpipe), name)
    for inner in getattr(command, "commands", ()):
        assert "Usage" in help_of(name, inner, "--help")


def test_help_leads_with_the_main_options_and_help_all_has_every_setting():
    short, long = help_of("run", "--help"), help_of("run", "--help-all")
    assert short.index("What to sync:") < short.index("--did DID") < short.index("--broker ")
    assert "--retry-batch" not in short
    assert all(f"--{name.replace('_', '-')}" in long for name in Settings.model_fields)


HERON, LONG = "a.b.c=contains(text, 'heron, grey')", "a.b.*=length(text) > `9`"


def test_conditions_are_never_split_at_commas(file, monkeypatch):
    assert settings("--where", HERON, "--where", LONG).where == (HERON, LONG)
    listed = f'\ufeffwhere:\r\n  - "{HERON}"\r\n  - {LONG} \r\n'
    assert settings(file(listed)).where == (HERON, LONG)
    mapped = "where:\n  a.b.c: contains(text, 'heron, grey')\n  a.b.*: length(text) > `9`\n"
    assert settings(file(mapped)).where == (HERON, LONG)
    monkeypatch.setenv("STANDPIPE_WHERE", f"{HERON}\r\n\r\n a.b.* = length(text) > `9`\n")
    assert settings().where == (HERON, LONG)


def test_an_expression_may_go_on_in_the_next_line(file):
    config = file("where: |\n  a.b.c=n > `1` &&\n  reply.root == `null`\n")
    assert settings(config).where == ("a.b.c=n > `1` &&\nreply.root == `null`",)


def test_a_bad_expression_is_refused_with_its_place_and_position(file):
    message = refusal(file("\nwhere: a.b.c=contains(text 'x'"))
    assert message.startswith("`where` on line 2 of s.yaml is wrong: at character ")
