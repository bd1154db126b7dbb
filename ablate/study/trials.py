"""Turns settings into trials: resolves each recipe against the data, and names every stage by its content."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from itertools import takewhile
from pathlib import Path
from typing import Any

from ..boxes.detections import DetectionSet
from ..data.clips import Clip, clips_of
from ..data.dataset import Dataset
from ..data.limits import MAX_TRACKED_BOXES
from ..errors import InputError, SettingError
from ..inference.defaults import WHOLE_FRAME
from ..inference.views import is_plain
from ..metrics.catalog import metric_named
from ..plugins import is_plugin
from ..protocol import Trainer
from ..recipe import TRAINING_SECTIONS, Precision, Recipe, Track
from ..store.code import code_digests
from ..store.keys import digest, digest_data, digest_images
from ..store.store import Store
from ..store.trainings import TrainingFolder
from ..video.settings import resolve_track, with_threshold
from .designs import Arm
from .factors import level_text
from .given import GIVEN, GivenFolder, GivenSplits, content_key
from .ordered import unsuited
from .settings import Settings, build_recipe, flatten, place_of, recipe_keys
from .splits import Splits
from .study import Study
from .tracking import is_tracked
from .trainers import load_trainer, search_folder
from .warm_starts import inherited, pretraining_settings, stored_settings


class RefusedError(InputError):
    """The settings are well formed, but their trainer cannot work with them on this data."""


@dataclass(frozen=True)
class Variant:
    """A resolved recipe, with its trainer and the key of the data that it trains on."""

    trainer: str
    recipe: Recipe
    data: str
    parent: "Variant | None" = None  # trained first, with the same seed, for its weights
    detector: Path | None = None  # a bundle or a file of detections, in place of a training; `data` is its key
    scored: str = ""  # the key of the val and test images, where the training itself detects on them

    @cached_property
    def training(self) -> str:
        """The same for variants that can share their trainings."""
        parent = [self.parent.training] if self.parent else []
        return digest(self.trainer, flatten(self.recipe, TRAINING_SECTIONS), self.data + self.scored, *parent)


@dataclass(frozen=True, eq=False)
class Training:
    folder: TrainingFolder
    variant: Variant
    seed: int
    manifest: dict[str, Any]  # all that its key holds
    own_key: str  # differs from the folder's when a training made by other code is kept
    parent: "Training | None" = None

    @property
    def key(self) -> str:
        return self.folder.key

    @property
    def start(self) -> TrainingFolder | None:
        """The training whose weights this one starts from."""
        if self.parent:
            return self.parent.folder
        key = self.variant.recipe.train.start_from
        return TrainingFolder(self.folder.store, key) if key else None


@dataclass(frozen=True)
class Stages:
    """Where a trial's outputs on one split lie in the store."""

    candidates: str
    detections: str
    matches: str
    metrics: str
    latency: str
    tracks: str = ""  # these two only in a study that tracks
    thresholds: str = ""


@dataclass(frozen=True, eq=False)
class Trial:
    arm: Arm
    levels: dict[str, Any]
    recipe: Recipe
    training: Training
    stages: dict[str, Stages]  # by split
    clips: dict[str, list[Clip]] = field(default_factory=dict)  # by split, in a study that tracks

    @property
    def seed(self) -> int:
        return self.training.seed

    @property
    def label(self) -> str:
        return f"{describe_levels(self.levels)}, seed {self.seed}"

    def detections(self, split: str) -> DetectionSet:
        """What is scored: the track stage in a study that tracks, and otherwise the suppress stage."""
        store, name = self.training.folder.store, self.stages[split].tracks
        if not name:
            return self.suppressed(split)
        if store.has(name):
            return DetectionSet.from_arrays(store.get_arrays(name))
        from ..video.clips import track_clips

        tracks = track_clips(self.suppressed(split), self.clips[split], self.tracker() or Track())
        store.put_arrays(name, tracks.to_arrays())
        return tracks

    def tracker(self) -> Track | None:
        """The settings that ship. `min_score: auto` has become a number once the trial is scored."""
        return with_threshold(self.recipe.track, self.thresholds().get("f1")) if self.clips else None

    def thresholds(self) -> dict[str, float]:
        """In a study that tracks: the best scores on val for the boxes that the tracker is given."""
        return self.training.folder.store.get(self.stages["val"].thresholds) or {}

    def suppressed(self, split: str) -> DetectionSet:
        """The suppress stage: stored, or made now from the stored candidates."""
        from ..inference.suppress import suppress_all  # loads Numba, which planning does without

        store, stages = self.training.folder.store, self.stages[split]
        if store.has(stages.detections):
            return DetectionSet.from_arrays(store.get_arrays(stages.detections))
        detections = suppress_all(DetectionSet.from_arrays(store.get_arrays(stages.candidates)), self.recipe.suppress)
        store.put_arrays(stages.detections, detections.to_arrays())
        return detections


def describe_levels(levels: dict[str, Any]) -> str:
    """Short where that is unambiguous: `optimizer=sgd size=320x240`."""
    short = [name.rpartition(".")[2] for name in levels]
    names = [brief if short.count(brief) == 1 else name for brief, name in zip(short, levels, strict=True)]
    return " ".join(f"{name}={level_text(level)}" for name, level in zip(names, levels.values(), strict=True)) or "base"


class TrialMaker:
    def __init__(self, study: Study, splits: Splits, store: Store, precision: Precision, *, any_code: bool) -> None:
        search_folder(study.folder)
        self.study, self.splits, self.store, self.precision, self.any_code = study, splits, store, precision, any_code
        names = [category.name for category in splits.whole.classes]
        self._inputs = {
            name: (digest_images(data), digest(digest_data(data), names)) for name, data in splits.scored.items()
        }
        self._clips = {name: clips_of(data) for name, data in splits.scored.items()} if is_tracked(study) else {}
        self._resolved: dict[str, Recipe] = {}
        self._trainings: dict[tuple[str, int], Training] = {}
        self._frames = cache(lambda split: _digest_frames(splits.scored[split]))
        self._unsuited = cache(lambda can: unsuited(splits.whole, can))
        self._digests = cache(lambda *roots: code_digests(roots))  # read once: a search outlasts edits to the files

    def variant(self, settings: Settings) -> Variant:
        settings = self.study.base | settings
        variant = self._given(settings) if isinstance(self.splits, GivenSplits) else self._variant(settings)
        if not self._clips:
            return variant
        return replace(variant, recipe=variant.recipe.but(track=resolve_track(variant.recipe.track)))

    def _given(self, settings: Settings) -> Variant:
        assert isinstance(self.splits, GivenSplits)
        source = self.study.document.source
        if "detector" not in settings:
            raise InputError(f"{source}: some levels name a `detector`, so all must. Or put one at the file's top.")
        path = Path(settings.pop("detector").value)
        for key in (key for key in settings if not key.startswith("track.")):
            cause = f"the `detector` is used as it is, so {key} would have no effect. Only `track` keys apply."
            raise InputError(f"{settings[key].place}: {cause}")
        recipe = build_recipe(Recipe, settings, source)
        unused = {name: part.but(**dict.fromkeys(type(part).model_fields)) for name, part in recipe if name != "track"}
        unused["train"] = unused["train"].but(epochs=0, workers=1)
        unused["suppress"] = unused["suppress"].but(max_boxes=MAX_TRACKED_BOXES)
        return Variant(GIVEN, recipe.but(**unused), self.splits.nothing_under(content_key(path)), detector=path)

    def _variant(self, settings: Settings, pretraining: bool = False) -> Variant:
        document, parent = self.study.document, None
        if (pretrain := settings.pop("pretrain", None)) and pretrain.value:
            parent = self._variant(settings | pretraining_settings(pretrain), pretraining=True)
            settings = inherited(settings, flatten(parent.recipe), pretrain.place)
            settings.pop("train.start_from", None)  # that is where the parent starts
        elif (start := settings.get("train.start_from")) and start.value:
            settings = inherited(settings, stored_settings(self.store, start, self.splits.whole), start.place)
        chosen, sources = settings.pop("trainer", None), settings.pop("data", None)
        name = str(chosen.value) if chosen else self.study.file.trainer
        try:
            trainer = load_trainer(name)
        except InputError as error:
            raise InputError(f"{chosen.place if chosen else document.place('trainer')}: {error}") from None
        if metric_named(metric := self.study.file.metric).needs_keypoints and not trainer.abilities.keypoints:
            cause = f'{metric} scores keypoints, and the trainer "{name}" gives boxes. Use group_pose, or a box metric.'
            raise document.error(("metric",), cause)
        recipe = build_recipe(trainer.recipe, settings, document.source)
        try:
            data = self.splits.training_set(
                getattr(sources, "value", None), recipe.train.fraction, pretraining=pretraining
            )
            recipe = _within_abilities(name, trainer, recipe, settings)
            own = unsuited(self.splits.trained[data], trainer.abilities) if sources else None
            if lacking := self._unsuited(trainer.abilities) or own:
                raise SettingError("trainer", f'"{name}" {lacking}')
            if (parent or recipe.train.start_from) and not trainer.abilities.warm_start:
                raise SettingError("train.start_from", f'the trainer "{name}" cannot start from earlier weights.')
            scored = "" if trainer.abilities.new_images else digest([images for images, _ in self._inputs.values()])
            variant = Variant(name, recipe, data, parent, scored=scored)
            return replace(variant, recipe=self._resolve(variant, trainer))
        except SettingError as error:
            raise RefusedError(f"{place_of(error.key, settings, document.source)}: {error}") from error
        except InputError as error:
            raise InputError(f"{sources.place if sources else document.source}: {error}") from None

    def trial(self, variant: Variant, seed: int, arm: Arm, levels: dict[str, Any]) -> Trial:
        training, recipe = self._training(variant, seed), variant.recipe
        trainer = load_trainer(variant.trainer)
        trainer_module = type(trainer).__module__
        predicting, suppressing = flatten(recipe, ("predict",)), flatten(recipe, ("suppress",))
        predict_code = self._code_key(trainer_module, "ablate.inference.predict", *_plugins(predicting.values()))
        suppress_code = self._code_key("ablate.inference.suppress", *_plugins(suppressing.values()))
        one_class = self.study.file.metric if "/" in self.study.file.metric else ""  # all other metrics are always kept
        score_code = self._code_key("ablate.metrics.matches")
        stages: dict[str, Stages] = {}
        for split, (images, labels) in self._inputs.items():
            order = [self._frames(split)] if trainer.abilities.ordered else []
            candidates = digest(training.key, predicting, images, predict_code, *order)
            detections = digest(candidates, suppressing, suppress_code)
            if variant.detector:  # a file's boxes are found by the images' names, and may come without the images
                candidates = detections = digest(training.key, images, self._frames(split))
            tracks = thresholds = ""
            if self._clips:
                val = stages["val"].thresholds if stages else digest(detections, labels, score_code)
                thresholds = f"scores/{val}.thresholds.json" if split == "val" else val
                settings, code = flatten(recipe, ("track",)), self._code_key("ablate.video.clips")
                tracks = digest(detections, thresholds, settings, self._frames(split), code)
            score = digest(tracks or detections, labels, one_class, score_code)
            stages[split] = Stages(
                f"{'detections' if variant.detector else 'candidates'}/{candidates}.npz",
                f"detections/{detections}.npz",
                f"scores/{score}.npz",
                f"scores/{score}.json",
                f"latency/{detections}.json",
                tracks and f"tracks/{tracks}.npz",
                thresholds,
            )
        return Trial(arm, levels, recipe, training, stages, self._clips)

    def _resolve(self, variant: Variant, trainer: Trainer) -> Recipe:
        """Variants that share a training share the costly part, such as fitting anchors."""
        recipe, data = variant.recipe, self.splits.trained[variant.data]
        if sibling := self._resolved.get(variant.training):
            trained = {section: getattr(sibling, section) for section in TRAINING_SECTIONS}
            return trainer.resolve(recipe.but(**trained), data).but(**trained)
        recipe = recipe.but(train=recipe.train.but(precision=recipe.train.precision or self.precision))
        self._resolved[variant.training] = resolved = trainer.resolve(recipe, data)
        return resolved

    def _training(self, variant: Variant, seed: int) -> Training:
        if variant.detector and (variant.training, seed) not in self._trainings:
            code = self._digests("ablate.deploy.model", "ablate.data.detections_file")
            key = f"{variant.data}/{digest(code)}"
            manifest: dict[str, Any] = {"settings": {}, "code": code}
            self._trainings[variant.training, seed] = Training(GivenFolder(self.store, key), variant, 0, manifest, key)
        if (variant.training, seed) not in self._trainings:
            settings = flatten(variant.recipe, TRAINING_SECTIONS)
            declared = set(recipe_keys(type(variant.recipe)))  # a key that the study invented holds plain text
            plugins = _plugins(value for key, value in settings.items() if key in declared)
            modules = [*_modules(load_trainer(variant.trainer), variant.recipe), *plugins]
            code = self._digests(*modules)
            manifest = {
                "trainer": variant.trainer,
                "settings": settings,
                "seed": seed,
                "data": variant.data,
                "code": code,
                "classes": len(self.splits.whole.classes),
            }
            parent = self._training(variant.parent, seed) if variant.parent else None
            key = f"{digest(variant.training, seed)}/{digest(code)}"
            folder = TrainingFolder(self.store, key).stand_in(any_code=self.any_code)
            self._trainings[variant.training, seed] = Training(folder, variant, seed, manifest, key, parent)
        return self._trainings[variant.training, seed]

    def _code_key(self, *roots: str) -> str:
        return digest(self._digests(*roots))


def _digest_frames(data: Dataset) -> str:
    frames = [(image.name, image.size, image.frame, image.fps, image.bystanders) for image in data.images]
    return digest(frames, [clip.images.tolist() for clip in clips_of(data)], [kind.name for kind in data.classes])


def _modules(trainer: Trainer, recipe: Recipe) -> list[str]:
    """Those that the trainer names, and those of any subclass that inherited the naming."""
    heirs = takewhile(lambda kind: "modules" not in vars(kind), type(trainer).__mro__)
    return [*trainer.modules(recipe), *(kind.__module__ for kind in heirs)]


def _plugins(values: Iterable[Any]) -> list[str]:
    """The modules of the user's code that these settings name."""
    named = [item for value in values for item in (value if isinstance(value, list) else [value])]
    modules = [name.partition(":")[0] for name in named if is_plugin(name)]
    for module in modules:
        if not code_digests([module]):
            raise InputError(f'Cannot find the module "{module}". Put it beside the study file, or install it.')
    return modules


def _within_abilities(name: str, trainer: Trainer, recipe: Recipe, settings: Settings) -> Recipe:
    can = trainer.abilities
    if recipe.train.workers > 1 and not can.workers:
        raise SettingError("train.workers", f'the trainer "{name}" trains in one process. Remove this key.')
    if recipe.input.tiles != WHOLE_FRAME and not can.tiles:
        raise SettingError("input.tiles", f'the trainer "{name}" does not train on tiles. Remove this key.')
    if can.ordered and not is_plain(recipe.predict):
        key = min(settings.keys() & {"predict.tiles", "predict.scales", "predict.flip"}, default="predict")
        raise SettingError(key, f'the trainer "{name}" follows whole frames: no tiles, scales or flip. Remove them.')
    if can.candidates:
        return recipe
    for key in settings.keys() & {"suppress.method", "suppress.iou", "suppress.sigma"}:
        raise SettingError(key, f'the trainer "{name}" suppresses its own boxes, so this has no effect. Remove it.')
    return recipe
