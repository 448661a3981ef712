"""The table of metrics in docs/monitoring.md. `python -m tests.docs.tables` rewrites it."""

import re

from streams import metrics
from tests.support.shared import ROOT

MONITORING = ROOT / "docs/monitoring.md"
_HEAD = "| Metric | Type | Labels | Meaning |\n|---|---|---|---|\n"


def with_current_table(page):
    rows = "".join(
        f"| `{each.name}` | {each.kind} | {', '.join(each.labels)} | {each.help} |\n"
        for each in metrics.ALL
    )
    before, head, rest = page.partition(_HEAD)
    assert head, f"{MONITORING} has no table of metrics"
    return before + head + rows + re.sub(r"\A(\|.*\n)*", "", rest)


if __name__ == "__main__":
    MONITORING.write_text(with_current_table(MONITORING.read_text()))
