"""A bundle is a folder: `bundle.json`, and one model file per network. docs/bundles.md describes it."""

from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import Field, StringConstraints, ValidationError

from ..boxes.calibration import Curve
from ..data.dataset import Category
from ..errors import InputError
from ..plugins import is_plugin
from ..recipe import Fraction, Input, Positive, Predict, Recipe, Section, Suppress, Track
from ..store.files import read_json, write_json
from ..study.shipping_settings import NumberFormat
from ..study.trainers import load_trainer

S = TypeVar("S", bound=Section)

MANIFEST = "bundle.json"
_DERIVED = ("needs_torch", "count_threshold")  # written for other readers


class Member(Section):
    file: Annotated[str, StringConstraints(pattern=r"^[\w-]+\.(onnx|safetensors)$")]
    weight: Positive
    input: Input
    predict: Predict
    suppress: Suppress
    trainer: str
    recipe: dict[str, Any]  # whole; a safetensors member is rebuilt from it by its trainer
    torch: bool = True  # whether that takes torch
    calibration: Annotated[Curve, Field(min_length=2)] | None = None  # applied to its scores before fusion

    @classmethod
    def of(cls, file: str, weight: float, trainer: str, recipe: Recipe, calibration: Curve | None = None) -> "Member":
        return cls(
            file=file,
            weight=weight,
            input=_shared_part(Input, recipe.input),
            predict=_shared_part(Predict, recipe.predict),
            suppress=_shared_part(Suppress, recipe.suppress),
            trainer=trainer,
            recipe=recipe.model_dump(mode="json"),
            torch=not file.endswith(".onnx") and load_trainer(trainer).abilities.torch,
            calibration=calibration,
        )

    @property
    def is_onnx(self) -> bool:
        return self.file.endswith(".onnx")

    @property
    def plugins(self) -> list[str]:
        """The `module:Name` code that running this member would import."""
        rebuilt = [] if self.is_onnx else [self.trainer, *_leaves(self.recipe)]
        return sorted({name for name in [self.suppress.method, *rebuilt] if is_plugin(name)})


class Bundle(Section):
    key: str
    classes: tuple[Category, ...]
    members: Annotated[tuple[Member, ...], Field(min_length=1)]
    fusion_iou: Fraction | None
    precision: NumberFormat = "fp32"
    track: Track | None = None  # from a study that tracks
    card: dict[str, Any]

    @property
    def needs_trainers(self) -> bool:
        return not all(member.is_onnx for member in self.members)

    @property
    def needs_torch(self) -> bool:
        return any(member.torch and not member.is_onnx for member in self.members)

    @property
    def count_threshold(self) -> float:
        """The least score of a box that is counted: the one that gave the smallest counting error on val."""
        return self.card.get("thresholds", {}).get("count_mae", 0.0)

    @property
    def checks(self) -> dict[str, dict[str, Any]]:
        """What the export measured: in fp32, and in the bundle's own precision."""
        return {"fp32": self.card.get("fp32_check", {}), self.precision: self.card["export_check"]}

    def write(self, folder: Path) -> None:
        write_json(folder / MANIFEST, {name: getattr(self, name) for name in _DERIVED} | self.model_dump(mode="json"))

    @classmethod
    def read(cls, folder: Path) -> "Bundle":
        if not (folder / MANIFEST).is_file():
            raise InputError(f"{folder}: not a bundle, as it has no {MANIFEST}. Give the summary's `export` path.")
        document = {name: value for name, value in read_json(folder / MANIFEST).items() if name not in _DERIVED}
        try:
            bundle = cls.model_validate(document)
        except ValidationError as error:
            first = error.errors()[0]
            raise InputError(f"{folder / MANIFEST}: {'.'.join(map(str, first['loc']))}: {first['msg']}.") from None
        for member in bundle.members:
            if not (folder / member.file).is_file():
                raise InputError(f"{folder / member.file}: missing. Copy the whole bundle folder.")
        return bundle


def _shared_part(kind: type[S], section: S) -> S:
    return kind(**section.model_dump(include=set(kind.model_fields)))


def _leaves(value: Any) -> list[Any]:
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else None
    return [value] if inner is None else [leaf for item in inner for leaf in _leaves(item)]
