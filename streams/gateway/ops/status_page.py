"""The status page: one document that needs nothing from anywhere else."""

import base64
import hashlib
from functools import cache
from importlib.resources import files

from aiohttp import web


@cache
def _built() -> tuple[str, str]:
    """The page, and a policy that lets only its own script and style run."""
    folder = files("streams.gateway.ops") / "static"
    html, style, script = (
        (folder / f"status.{kind}").read_text(encoding="utf-8") for kind in ("html", "css", "js")
    )
    html = html.replace("<style></style>", f"<style>{style}</style>")
    html = html.replace("<script></script>", f"<script>{script}</script>")
    policy = (
        f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}; "
        "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'"
    )
    return html, policy


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


async def status_page(_request: web.Request) -> web.Response:
    html, policy = _built()
    headers = {"Content-Security-Policy": policy, "Cache-Control": "no-cache"}
    return web.Response(text=html, content_type="text/html", headers=headers)
