"""One place that labelled images come from."""

import re
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, field_serializer, field_validator

from ..s3 import is_s3, split

MissingLabels = Literal["empty", "skip"]


class Source(BaseModel):
    """`camera` and `group` are each a plain name, or a pattern that takes the name from each image's path.

    A pattern with parentheses is a regular expression, and its groups make the name. Otherwise `?` stands for one
    character and `*` for several within one folder or file name, and the matched text is the name: `C?_P??`.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)

    path: Path  # or an S3 address, of whose two slashes it keeps one
    camera: str | None = None
    group: str | None = None
    split: Literal["train", "val", "test", "auto"] | None = None  # None keeps the source's own; auto makes a new one
    classes: tuple[str, ...] | None = Field(
        default=None, min_length=1
    )  # those that it labels; None for all that it names
    role: Literal["objects", "heads"] = "objects"  # a heads source only feeds head co-training
    missing_labels: MissingLabels | None = None  # what an image with no YOLO file is: background, or left out

    @property
    def place(self) -> str:
        """The path as the user would write it."""
        return "s3://" + "/".join(filter(None, split(self.path))) if is_s3(self.path) else str(self.path)

    @field_serializer("path", when_used="json")
    def _as_place(self, _: Path) -> str:
        return self.place

    @field_validator("path")
    @classmethod
    def _names_a_bucket(cls, path: Path) -> Path:
        if is_s3(path):
            split(path)
        return path

    @field_validator("camera", "group")
    @classmethod
    def _compiles(cls, text: str | None) -> str | None:
        try:
            compile_pattern(text or "")
        except re.error as error:
            raise ValueError(f"not a regular expression: {error}") from error
        return text


def compile_pattern(text: str) -> re.Pattern[str] | None:
    """None for a plain name."""
    if "(" in text:
        return re.compile(text)
    if "?" in text or "*" in text:
        return re.compile(re.sub(r"(\\\*)+", "[^/]*", re.escape(text)).replace(r"\?", "[^/]"))
    return None
