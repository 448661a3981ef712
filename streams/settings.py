"""Every setting, once. Each is a command-line option, a `STANDPIPE_` variable and a YAML key."""

import re
from ipaddress import ip_network
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ByteSize,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    model_validator,
)
from pydantic_settings import BaseSettings, SettingsConfigDict

from streams import where
from streams.scope import BackfillMethod, Conditions, Did, Discovery, Mode, Origin, Pattern

StatefulRole = Literal["firehose", "hosts", "identity", "repos"]
RoleName = Literal["firehose", "hosts", "identity", "repos", "gateway", "database"]

# A renamed setting keeps its former spelling, as a flag, a variable, a key and an argument.
FORMER_NAMES = {"pace": "commit_interval"}


class Address(NamedTuple):
    host: str
    port: int


def address(text: str) -> Address:
    """Split HOST:PORT. An empty host means every interface; an IPv6 host is in brackets."""
    host, colon, port = text.strip().rpartition(":")
    if not (colon and port.isascii() and port.isdigit() and int(port) < 65536 and "/" not in host):
        raise ValueError(f"{text[:80]!r} is not HOST:PORT, such as 127.0.0.1:2480")
    return Address(host.strip("[]") or "0.0.0.0", int(port))


def is_hostless(text: str) -> bool:
    """Whether HOST:PORT is only :PORT, which a server takes for IPv4 and IPv6 alike."""
    return not text.strip().rpartition(":")[0]


def _checked_address(text: str) -> str:
    address(text)
    return text.strip()


def _checked_addresses(text: str) -> str:
    return ",".join(_checked_address(part) for part in text.split(","))


def _items(value: Any) -> Any:
    """Let a list be written as text with commas, as a variable must be."""
    given = [value] if isinstance(value, str) else value
    if not isinstance(given, list | tuple) or not all(isinstance(item, str) for item in given):
        return value
    return list(dict.fromkeys(p for item in given for p in map(str.strip, item.split(",")) if p))


def _pairs(value: Any) -> Any:
    """Let a mapping be written as NAME=VALUE items."""
    items = _items(value)
    if not isinstance(items, list):
        return value
    for item in items:
        if "=" not in str(item):
            raise ValueError(f"{str(item)[:80]!r} is not NAME=VALUE")
    pairs = (item.rpartition("=") for item in items)
    return {name.strip(): given.strip() for name, _, given in pairs}


def _conditions(value: Any) -> Any:
    """Expressions have commas of their own, so a variable has one condition a line."""
    if isinstance(value, dict) and all(isinstance(each, str) for each in value.values()):
        value = [f"{collection}={expression}" for collection, expression in value.items()]
    given = [value] if isinstance(value, str) else value
    if not isinstance(given, list | tuple) or not all(isinstance(item, str) for item in given):
        return value
    return list(dict.fromkeys(part for item in given for part in where.split(item)))


def _jetstreams(value: Any) -> Any:
    """A Jetstream is pasted with its endpoint and a filter, both of which are ours to choose."""
    given = [value] if isinstance(value, str) else value
    if not isinstance(given, list | tuple) or not all(isinstance(item, str) for item in given):
        return value
    # A query may have commas of its own, so it runs up to the next URL.
    bare = _items([re.sub(r"\?.*?(?=,\s*\w+://|$)", "", item) for item in given])
    return [re.sub(r"(?<!/)/(subscribe|xrpc/[\w.]+)/?$", "", url) for url in bare]


_List = BeforeValidator(_items)
_Pairs = BeforeValidator(_pairs)
HostPort = Annotated[str, AfterValidator(_checked_address)]
IpNetwork = Annotated[str, AfterValidator(lambda text: str(ip_network(text, strict=False)))]
Seconds = PositiveFloat
_ExtensionName = Annotated[str, Field(pattern=r"^[A-Za-z]+$")]  # RFC 7628
_ExtensionValue = Annotated[str, Field(pattern=r"^[ -~]+$")]


def _about(default: Any, text: str, **limits: Any) -> Any:
    return Field(default, description=text, **limits)


class SettingsGroup(BaseSettings):
    """Settings that are documented together, under the class's docstring."""

    model_config = SettingsConfigDict(
        env_prefix="STANDPIPE_",
        enable_decoding=False,
        env_ignore_empty=True,
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        str_strip_whitespace=True,
    )


class ScopeSettings(SettingsGroup):
    """What to sync"""

    app: Annotated[tuple[Pattern, ...], _List] = _about(
        (), "Sync this app's records from all its users, cheaply: an NSID, or a prefix ending in .*"
    )
    did: Annotated[tuple[str, ...], _List] = _about((), "Track this DID or handle.")
    dids_file: Path | None = _about(None, "Track the DIDs or handles in this file, one a line.")
    signal: Annotated[tuple[Pattern, ...], _List] = _about(
        (), "Track every repo that has this collection: an NSID, or a prefix ending in .*"
    )
    full_network: bool = _about(False, "Track every repo.")
    index_only: bool = _about(False, "Keep the collection index of every repo; emit no records.")
    collection: Annotated[tuple[Pattern, ...], _List] = _about(
        (), "Emit only this collection: an NSID, or a prefix ending in .*"
    )
    where: Annotated[Conditions, BeforeValidator(_conditions)] = _about(
        (), "Emit only those records of a collection for which this JMESPath expression is true."
    )
    exclude: Annotated[tuple[Did, ...], _List] = _about((), "Never track this DID.")
    discovery: Discovery = _about(
        Discovery.CRAWL, "Find a signal's repos by checking every repo, or by asking a directory."
    )
    backfill: BackfillMethod = _about(
        BackfillMethod.EXPORT,
        "Fetch whole repos, only the wanted collections, the cheaper, or no history.",
    )
    allow_narrowing: bool = _about(
        False, "Start even though the changed settings delete records from the topic."
    )

    @property
    def mode(self) -> Mode:
        if self.index_only:
            return Mode.INDEX
        if self.full_network:
            return Mode.FULL
        return Mode.SIGNAL if self.signal else Mode.MANUAL

    @model_validator(mode="after")
    def _one_mode(self) -> Self:
        if not (self.full_network or self.index_only):
            return self
        picking = {
            "--app": self.app,
            "--signal": self.signal,
            "--discovery directory": self.discovery is Discovery.DIRECTORY,
        }
        if flag := next((flag for flag, given in picking.items() if given), None):
            raise ValueError(
                f"{flag} picks some repos while --full-network and --index-only take all: "
                "give only one"
            )
        return self


class NetworkSettings(SettingsGroup):
    """The network"""

    relay: Annotated[tuple[Origin, ...], _List] = _about(
        ("https://relay1.us-east.bsky.network",), "A relay or PDS to follow, as http(s) or ws(s)."
    )
    jetstream: Annotated[tuple[Origin, ...], BeforeValidator(_jetstreams)] = _about(
        (), "A Jetstream to follow in place of the firehose. Further ones are for failover."
    )
    directory: Annotated[tuple[Origin, ...], _List] = _about(
        (), "A server of listReposByCollection to ask in place of the relays."
    )
    ignore_relay_takedowns: bool = _about(
        False, "Keep an account active that a relay has taken down, while its PDS serves it."
    )
    plc: Origin = _about("https://plc.directory", "The PLC directory.")
    plc_export: bool = _about(
        False, "Copy and follow the whole PLC directory, in place of single look-ups."
    )
    handle_resolver: Origin | None = _about(
        None, "A service whose resolveHandle is asked in place of DNS and HTTPS."
    )
    local_pds: Origin | None = _about(None, "Your own PDS, asked first for handles.")
    allow_private_hosts: bool = _about(
        False, "Follow private, loopback and link-local addresses that the network names."
    )
    grants_file: Path | None = _about(None, "YAML that gives hosts a bearer token or Basic login.")
    contact: str = _about(
        "", "An address or URL for the User-Agent header.", pattern=r"^[ -~]{0,200}$"
    )
    max_export_bytes: ByteSize = _about("2GiB", "The largest export, after decompression.", gt=0)


class ProcessSettings(SettingsGroup):
    """Processes"""

    bind: HostPort = _about("127.0.0.1:2480", "Where the gateway listens; :PORT is every address.")
    public_bind: HostPort | None = _about(
        None, "Where the gateway also serves what is public and read-only, with no password."
    )
    data_dir: Path = _about(Path("standpipe-data"), "Holds tables, the spool and embedded Kafka.")
    workers: Annotated[dict[RoleName, PositiveInt], _Pairs] = _about(
        {}, "How many workers of a role `run` starts, as ROLE=N."
    )
    single_process: bool = _about(False, "Have `run` keep all roles in one process.")
    worker_bind: HostPort = _about(
        "127.0.0.1:0",
        "Where a worker serves probes, metrics and its peers; port 0 is any free one.",
    )
    advertise_host: str | None = _about(None, "The name by which other workers reach this one.")
    cluster_secret: SecretStr | None = _about(None, "The secret that workers show each other.")
    member_id: str | None = _about(
        None, "A stable name for this worker, so that a restart moves no partitions."
    )
    gather_metrics: bool = _about(
        False, "Have the gateway's /metrics include every worker's, as `run` does."
    )
    log_level: Literal["debug", "info", "warn", "error"] = _about("info", "The least to log.")
    log_format: Literal["text", "json"] = _about("text", "The form of log lines.")
    progress_interval: Seconds = _about(60, "Seconds between progress lines in the log.")

    @model_validator(mode="after")
    def _one_of_each(self) -> Self:
        if self.single_process and any(count > 1 for count in self.workers.values()):
            raise ValueError(
                "--single-process has one worker of each role while --workers asks for more: "
                "give only one"
            )
        return self


class KafkaSettings(SettingsGroup):
    """Kafka"""

    broker: Annotated[str, AfterValidator(_checked_addresses)] | None = _about(
        None, "An existing broker, as HOST:PORT. Without it, `run` starts its own."
    )
    broker_port: int | None = _about(None, "The embedded broker's port.", ge=1, le=65535)
    topic_prefix: str = _about(
        "standpipe.",
        "Begins every topic, group id and transactional id.",
        pattern=r"^[A-Za-z0-9._-]{0,200}$",
    )
    partitions: Annotated[dict[StatefulRole, PositiveInt], _Pairs] = _about(
        {}, "A role's partition count, as ROLE=N. `standpipe move` changes it later."
    )
    replication: PositiveInt | None = _about(
        None, "Replicas of each new topic; by default three, if the cluster allows it."
    )
    min_isr: PositiveInt | None = _about(
        None, "Replicas that must have each write; by default two of three."
    )
    topic_config: Annotated[dict[str, str], _Pairs] = _about(
        {}, "A Kafka setting for one topic, as TOPIC:NAME=VALUE (frames:retention.ms=3600000)."
    )
    compression: Literal["none", "lz4", "zstd"] = _about("lz4", "How batches are compressed.")
    commit_interval: NonNegativeFloat = _about(
        0.08,
        "A worker makes at most one transaction a partition in so many seconds, unless behind. "
        "Also `--pace`.",
    )
    session_timeout: Seconds = _about(6, "Seconds of silence after which a worker is replaced.")
    standbys: NonNegativeInt = _about(1, "Spare copies of each table that other workers keep warm.")
    table_cache_bytes: ByteSize = _about("64MiB", "A worker's cache of table blocks.", gt=0)
    broker_tls: bool = _about(False, "Reach the broker over TLS.")
    broker_ca_file: Path | None = _about(None, "The authority to trust for the broker.")
    broker_cert_file: Path | None = _about(None, "A client certificate, for mutual TLS.")
    broker_key_file: Path | None = _about(None, "The client certificate's key.")
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"] | None = (
        _about(
            None, "How to log in to the broker: PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER."
        )
    )
    sasl_username: str | None = _about(None, "The user for SASL, or OAuth's client id.")
    sasl_password: SecretStr | None = _about(None, "The password for SASL, or the client secret.")
    sasl_token_url: str | None = _about(
        None, "For OAUTHBEARER: the OIDC token endpoint.", pattern=r"^https?://[^\s/@]+(/\S*)?$"
    )
    sasl_token_file: Path | None = _about(
        None, "For OAUTHBEARER: a file with the token, or with the client's for --sasl-token-url."
    )
    sasl_scope: str | None = _about(None, "The scope to ask of --sasl-token-url.")
    sasl_extension: Annotated[dict[_ExtensionName, _ExtensionValue], _Pairs] = _about(
        {}, "What to tell the broker beside the token, as NAME=VALUE."
    )
    sasl_aws_region: str | None = _about(
        None,
        "For OAUTHBEARER: log in to Amazon MSK in this region by IAM.",
        pattern=r"^[a-z0-9-]+$",
    )

    @model_validator(mode="before")
    @classmethod
    def _present_names(cls, given: dict[str, Any]) -> dict[str, Any]:
        return {FORMER_NAMES.get(name, name): value for name, value in given.items()}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.broker and self.broker_port:
            raise ValueError(
                "--broker names an existing broker and --broker-port places the embedded one: "
                "give only one"
            )
        if self.sasl_mechanism == "OAUTHBEARER":
            self._check_token_source()
        elif self.sasl_mechanism and not (self.sasl_username and self.sasl_password):
            raise ValueError("--sasl-mechanism needs --sasl-username and --sasl-password")
        return self

    def _check_token_source(self) -> None:
        if bool(self.sasl_token_url or self.sasl_token_file) == bool(self.sasl_aws_region):
            raise ValueError(
                "--sasl-mechanism OAUTHBEARER needs one source of tokens: --sasl-token-url, "
                "--sasl-token-file or --sasl-aws-region"
            )
        one_proof = bool(self.sasl_password) != bool(self.sasl_token_file)
        if self.sasl_token_url and not (self.sasl_username and one_proof):
            raise ValueError(
                "--sasl-token-url needs the client's id as --sasl-username, and either its secret "
                "as --sasl-password or a --sasl-token-file"
            )


class StreamSettings(SettingsGroup):
    """Streams"""

    ping_interval: Seconds = _about(10, "Seconds of quiet before a stream is pinged.")
    redial_delay: Seconds = _about(1, "Seconds before a stream is first dialled again.")
    redial_max_delay: Seconds = _about(30, "The longest wait before dialling again.")
    replay_window: Seconds = _about(72 * 3600, "Seconds that a relay is taken to replay.")
    pds_replay_window: Seconds = _about(24 * 3600, "Seconds that a PDS is taken to replay.")
    long_absence: Seconds = _about(
        3600, "Seconds away after which a replay that may have skipped ahead sweeps at once."
    )


class CrawlSettings(SettingsGroup):
    """Crawling"""

    page_size: int = _about(1000, "Entries asked for in each page of a listing.", ge=2, le=1000)
    sweep_interval: Seconds = _about(3600, "Seconds from the end of a pass to the next.")
    page_retry_delay: Seconds = _about(1, "Seconds before a failed page is asked for again.")
    page_retry_max_delay: Seconds = _about(60, "The longest wait before asking for a page again.")
    max_pending: PositiveInt = _about(2000, "Pending repos at which a listing pauses.")
    resume_pending: NonNegativeInt = _about(1000, "Pending repos at which it resumes.")

    @model_validator(mode="after")
    def _resumes(self) -> Self:
        if self.resume_pending >= self.max_pending:
            raise ValueError(
                f"--resume-pending ({self.resume_pending}) must be below "
                f"--max-pending ({self.max_pending})"
            )
        return self


class HostSettings(SettingsGroup):
    """Throttles and exports"""

    host_concurrency: PositiveInt = _about(10, "Requests in flight to one host.")
    host_rate: Annotated[dict[Origin, PositiveFloat], _Pairs] = _about(
        {}, "A fixed rate for a host, as HOST=REQUESTS_A_SECOND."
    )
    request_timeout: Seconds = _about(3, "Seconds for a small call; doubled after each timeout.")
    stall_timeout: Seconds = _about(30, "Seconds that an export may go without progress.")
    timeouts_to_ban: PositiveInt = _about(3, "Timeouts in a row that ban a host.")
    ban_delay: Seconds = _about(15, "Seconds of a host's first ban.")
    ban_max_delay: Seconds = _about(300, "The longest ban of a host that failed lately.")
    dead_ban_max_delay: Seconds = _about(6 * 3600, "The longest ban of a host that stays dead.")
    rate_limit_pause: Seconds = _about(60, "Seconds to pause for a 429 that names no time.")
    rate_limit_max_pause: Seconds = _about(86400, "The longest pause for a 429.")
    refusal_delay: Seconds = _about(3600, "Seconds before asking again for what was refused.")
    verifiers: NonNegativeInt = _about(0, "Processes that verify large exports; 0 is one a core.")
    prefetch: PositiveInt = _about(4, "Planned exports fetched ahead for each verifier.")
    min_prefetch: PositiveInt = _about(32, "The fewest planned exports fetched ahead.")
    spool_bytes: ByteSize = _about("4GB", "Disk for planned exports that await verifying.", gt=0)
    max_snapshot_lag: PositiveInt = _about(2000, "Pages unread by `repos` at which exports pause.")


class IdentitySettings(SettingsGroup):
    """Identities"""

    identity_ttl: Seconds = _about(86400, "Seconds that a document or handle counts as current.")
    handle_interval: Seconds = _about(60, "Seconds between passes over missing and old handles.")
    handle_batch: PositiveInt = _about(100, "DIDs in each batch of that pass.")
    handle_concurrency: PositiveInt = _about(8, "Handle look-ups in flight.")
    handle_rest: Seconds = _about(3600, "Seconds that an unresolvable DID is left out of the pass.")


class RepoSettings(SettingsGroup):
    """Retries and repairs"""

    retry_attempts: PositiveInt = _about(5, "Attempts before a repo is `failed`.")
    retry_urgent_delay: Seconds = _about(
        5, "First delay for a repo asked for by hand, a repair or a cut export."
    )
    retry_identity_delay: Seconds = _about(60, "First delay after an identity failure.")
    retry_unreadable_delay: Seconds = _about(300, "First delay after an unreadable body.")
    retry_json_delay: Seconds = _about(600, "First delay after bad JSON.")
    retry_other_delay: Seconds = _about(900, "First delay after any other failure.")
    retry_min_jitter: NonNegativeFloat = _about(0.01, "The least share added to a delay.")
    retry_max_jitter: NonNegativeFloat = _about(0.07, "The greatest share added to a delay.")
    retry_batch: PositiveInt = _about(1000, "Due retries and other timers taken in one step.")
    failed_retry_delay: Seconds = _about(86400, "Seconds between attempts at a failed repo.")
    request_deadline: Seconds = _about(600, "Seconds before a request to another role is re-sent.")
    grace: Seconds = _about(3, "Seconds that a gap or a differing head has to mend by itself.")
    flood_max_delay: Seconds = _about(
        3600, "The longest wait for a repo that keeps needing repair."
    )
    max_held_frames: PositiveInt = _about(1000, "Frames held for one repo.")
    max_held_bytes: ByteSize = _about("16MiB", "Bytes of frames held for one repo.", gt=0)


class DatabaseSettings(SettingsGroup):
    """The database"""

    database: SecretStr | None = _about(
        None, "Keep the records in this database: a SQLite file, or a postgresql:// URL."
    )
    lexicons: Path | None = _about(
        None, "A folder of lexicons, by which the database validates records and makes views."
    )


class GatewaySettings(SettingsGroup):
    """The gateway"""

    admin_password: SecretStr | None = _about(None, "Require Basic auth as `admin`.")
    public_rate: PositiveFloat = _about(50, "Requests a second from one client of --public-bind.")
    trusted_proxy: Annotated[tuple[IpNetwork, ...], _List] = _about(
        ("127.0.0.0/8", "::1", "10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "fc00::/7"),
        "Believe X-Forwarded-For from this address or network, on --public-bind.",
    )
    disable_acks: bool = _about(False, "Count an event as delivered once it is written.")
    webhook_url: str | None = _about(
        None, "POST each event here, in place of /channel.", pattern=r"^https?://\S+$"
    )
    webhook_concurrency: PositiveInt = _about(64, "Webhook requests in flight.")
    retry_timeout: Seconds = _about(60, "Seconds before an event with no ack is sent again.")
    window_events: PositiveInt = _about(10_000, "Events of a partition that may await an ack.")
    window_bytes: ByteSize = _about("16MiB", "Bytes of a partition that may await an ack.", gt=0)


class Settings(
    GatewaySettings,
    DatabaseSettings,
    RepoSettings,
    IdentitySettings,
    HostSettings,
    CrawlSettings,
    StreamSettings,
    KafkaSettings,
    ProcessSettings,
    NetworkSettings,
    ScopeSettings,
):
    """All groups together. Fields come in the reverse of the order above: the scope first."""

    @model_validator(mode="after")
    def _directory_is_asked(self) -> Self:
        if not self.directory:
            return self
        if self.full_network or self.index_only:
            raise ValueError(
                "--directory finds some repos while --full-network and --index-only take all: "
                "give only one"
            )
        if self.discovery is Discovery.CRAWL and "discovery" in self.model_fields_set:
            raise ValueError("--discovery crawl asks no --directory: give only one")
        return self
