"""Where a study's relative paths start. In a job from `ablate submit`, that is on the submitter's machine."""

import os
from pathlib import Path
from typing import Self

from pydantic import BaseModel

VARIABLE = "ABLATE_SUBMITTED_FROM"
SCENES = "scenes"


class Origin(BaseModel):
    folder: Path  # the study file's
    cwd: Path
    home: Path
    own_scenes: list[Path]  # where the name means the user's folder, and not the generated data

    @classmethod
    def of(cls, folder: Path) -> Self:
        if submitted := os.environ.get(VARIABLE):
            return cls.model_validate_json(submitted)
        own = [start / SCENES for start in (folder, Path.cwd()) if (start / SCENES).exists()]
        return cls(folder=folder, cwd=Path.cwd(), home=Path.home(), own_scenes=own)

    def expand(self, path: Path) -> Path:
        return self.home.joinpath(*path.parts[1:]) if path.parts[:1] == ("~",) else path.expanduser()
