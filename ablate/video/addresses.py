"""Addresses of streams and webhooks. Cameras take passwords in the user part, the path and the query alike."""

import re
from typing import Any

_ADDRESS = re.compile(r"([a-zA-Z][a-zA-Z0-9+.-]+):/+(.*)", re.DOTALL)


def is_address(text: str) -> bool:
    return bool(_ADDRESS.fullmatch(text))


def shown(text: str) -> str:
    """Of an address, only the scheme and the host, and not even the host where that is in doubt.

    Other text may be an address that is mistyped, and so loses what looks like a login or a query.
    """
    if not (parts := _ADDRESS.fullmatch(text.strip())):
        text = re.sub(r"(?s)(?<=[?=]).*", "...", text)
        return f"...@{text.rpartition('@')[2]}" if ":" in text.rpartition("@")[0] else text
    user, _, rest = parts[2].rpartition("@")
    host = re.fullmatch(r"([\w.-]+|\[[\w:]+\])(:\d+)?", re.split(r"[/?#]", rest)[0])
    return f"{parts[1]}://{host[0] if host and set(user).isdisjoint('/?#') else '...'}"


def scrubbed(value: Any) -> Any:
    """A copy of nested lists and mappings, with every text as it may be shown."""
    if isinstance(value, dict):
        return {shown(key) if is_address(key) else key: scrubbed(item) for key, item in value.items()}
    if isinstance(value, list):
        return [scrubbed(item) for item in value]
    return shown(value) if isinstance(value, str) else value
