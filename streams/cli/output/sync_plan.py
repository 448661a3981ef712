"""What a start says of how repos are found, fetched and followed, and what that costs."""

from streams.scope import BackfillMethod, Config, Discovery, Mode, Scope, matches
from streams.settings import Settings
from streams.where import Where, parse

_BACKFILLS = {
    BackfillMethod.EXPORT: "History comes by exports of whole repos",
    BackfillMethod.RANGES: "History comes by ranges of the wanted collections",
    BackfillMethod.AUTO: "History comes by ranges or an export, whichever is cheaper for each repo",
    BackfillMethod.NONE: "No history is fetched",
}
_CRAWL = (
    "Repos are found by a crawl, which asks every repo of the sources for its collections: about "
    "45 million describeRepo requests on Bluesky's network. `--discovery directory` asks only a "
    "directory, and `--app` also leaves out the firehose."
)
_PUBLIC_PLC: str = Settings.model_fields["plc"].default  # whose size and rate these times are of
_PLC_EXPORT = (
    "Add --plc-export: it copies the PLC directory in about 17 hours, where looking up every "
    "account singly takes ten days."
)


def sentences(config: Config, plc_export: bool, plc: str = _PUBLIC_PLC) -> list[str]:
    if config.jetstreams:
        live = f"hints from {' or '.join(config.jetstreams)}, each proven at the repo's PDS"
    else:
        live = f"the firehose of {', '.join(config.sources) or 'no source'}"
    said = [f"{_BACKFILLS[config.backfill]}; live changes by {live}."]
    said += [_condition(config.scope, parse(text)) for text in config.scope.where]
    if config.no_backfill and config.scope.mode is not Mode.MANUAL:
        said.insert(0, "Repos are found by their live writes alone.")
    elif config.scope.mode is Mode.SIGNAL:
        said.insert(0, _CRAWL if config.discovery is Discovery.CRAWL else _directory(config))
    if config.scope.everyone and not plc_export and plc == _PUBLIC_PLC:
        said.append(_PLC_EXPORT)
    return said


def _condition(scope: Scope, where: Where) -> str:
    if not scope.filter.overlaps(where.pattern):
        return f"--where has no effect on {where.pattern}, which no --collection wants."
    rest = "" if scope.collections else " Without --collection, other collections are kept whole."
    return f"Of {where.pattern}, only records that meet {where.expression} are kept.{rest}"


def _directory(config: Config) -> str:
    scope = config.scope
    where = ", ".join(config.directories or config.sources) or "no directory"
    prefixes = ", ".join(signal for signal in scope.signals if signal.endswith("*"))
    named = dict.fromkeys((*scope.signals, *scope.collections))
    exact = ", ".join(n for n in named if not n.endswith("*") and matches(scope.signals, n))
    if not exact:
        return (
            f"A directory takes only exact collections, and none of {prefixes} is named, so "
            f"{where} is asked for each as it is learnt from repos and live writes. Name one with "
            "--collection to find the earlier users at once."
        )
    said = f"Repos are found by asking {where} for {exact}, and by live writes."
    if prefixes:
        said += f" More collections of {prefixes} are learnt from repos and live writes."
    return said
