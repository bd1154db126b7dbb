"""Where the machine's cache lies."""

import os
from pathlib import Path

import platformdirs


def cache_folder(part: str) -> Path:
    folder = Path(os.environ.get("ABLATE_CACHE") or platformdirs.user_cache_dir("ablate")) / part
    folder.mkdir(parents=True, exist_ok=True)
    return folder
