"""What a bundle carries so that it runs on a machine without ablate: our code as a wheel, and a requirements file."""

import base64
import hashlib
import zipfile
from importlib.metadata import PackageNotFoundError, distribution, version
from importlib.util import find_spec
from pathlib import Path

from .bundle import Bundle

REQUIREMENTS = "requirements.txt"
WHEELS = "runtime"

# What `predict`, `track`, `queue`, `fuse` and `eval` import.
LIBRARIES = (
    *("filelock", "jinja2", "msgspec", "numba", "numpy", "onnxruntime", "opencv-contrib-python-headless", "pillow"),
    *("platformdirs", "psutil", "pyarrow", "pycocotools", "pydantic", "pyyaml", "rich", "safetensors", "scipy"),
    "typer",
)
TRAINERS_LIBRARIES = ("timm", "torch", "torchvision")


def requirements(bundle: Bundle) -> list[str]:
    """The libraries that run it, at the versions installed here."""
    return [_pinned(name) for name in (*LIBRARIES, *TRAINERS_LIBRARIES * bundle.needs_torch)]


def write_runtime(bundle: Bundle, folder: Path) -> None:
    # No public index may hold a version with a "+", so a stranger's package called ablate is never taken for this.
    own = f"{version('ablate').partition('+')[0]}+bundle.{bundle.key}"
    _write_wheel(folder / WHEELS, own, ["ablate", *["ablate_trainers"] * bundle.needs_trainers])
    lines = [
        "# In a new environment: pip install -r requirements.txt",
        f"--find-links {WHEELS}",  # pip and uv look for it beside this file
        f"ablate=={own}",
        *requirements(bundle),
    ]
    (folder / REQUIREMENTS).write_text("".join(f"{line}\n" for line in lines), "utf-8")


def _pinned(name: str) -> str:
    try:
        return f"{name}=={version(name).partition('+')[0]}"
    except PackageNotFoundError:  # another build stands in for it here, such as onnxruntime-gpu
        return name


def _write_wheel(folder: Path, own: str, packages: list[str]) -> None:
    """It names no dependency, where the ordinary wheel would bring torch, Ray and MLflow."""
    info, ours = f"ablate-{own}.dist-info", distribution("ablate")
    python = ours.metadata["Requires-Python"]
    texts = {
        "METADATA": f"Metadata-Version: 2.1\nName: ablate\nVersion: {own}\nRequires-Python: {python}\n",
        "WHEEL": "Wheel-Version: 1.0\nGenerator: ablate\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "entry_points.txt": ours.read_text("entry_points.txt") or "",
        "licenses/LICENSE": ours.read_text("licenses/LICENSE") or "",
    }
    files = {name: content for package in packages for name, content in _sources(package).items()}
    files |= {f"{info}/{name}": text.encode() for name, text in texts.items()}
    record = [f"{name},sha256={_hash(content)},{len(content)}" for name, content in files.items()]
    files[f"{info}/RECORD"] = "\n".join([*record, f"{info}/RECORD,,"]).encode()
    folder.mkdir()
    with zipfile.ZipFile(folder / f"ablate-{own}-py3-none-any.whl", "w") as wheel:
        for name, content in files.items():
            wheel.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)  # undated, so the same every time


def _sources(package: str) -> dict[str, bytes]:
    spec = find_spec(package)
    assert spec and spec.origin
    root = Path(spec.origin).parent
    paths = sorted(path for path in root.rglob("*") if path.suffix in (".py", ".jinja"))
    return {f"{package}/{path.relative_to(root).as_posix()}": path.read_bytes() for path in paths}


def _hash(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
