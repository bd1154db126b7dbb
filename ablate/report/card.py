"""A bundle's model card, in Markdown."""

from pathlib import Path
from typing import Any

from ..analysis.variants import describe_member
from ..deploy.bundle import Bundle
from ..deploy.runtime import REQUIREMENTS
from .tables import Table, markdown_text

CARD = "MODEL_CARD.md"


def write_card(bundle: Bundle, folder: Path) -> None:
    card, count = bundle.card, len(bundle.members)
    kind = f"{count} models, fused at IoU {bundle.fusion_iou:g}" if count > 1 else "One model"
    classes = markdown_text(", ".join(category.name for category in bundle.classes))
    sections = [
        f"# {markdown_text(card['study'])}",
        f"{kind}, in {bundle.precision}, from the study of this name. Classes: {classes}.",
        "## Use",
        f"    pip install -r {REQUIREMENTS}\n    ablate predict . photos/ -o boxes.json",
        f"To count or to draw, keep the boxes that score {bundle.count_threshold:g} or more (`--counted`).",
        "## Figures",
        f"Held-out figures are from {card['held_out_on']}. They are those of the study, in fp32, and hold for images "
        "like its own.",
        _figures(card).markdown(),
        "## Export check and speed",
        f"The bundle ran from the files of {card['export_check']['images']} validation images. Its confident boxes "
        "were matched with the study's. Time is per image, from decoded pixels to final boxes.",
        _checks(bundle).markdown(),
        "## Data",
        markdown_text(f"From {', '.join(card['data']['sources'])}."),
        _data(card["data"]).markdown(),
        "## Members",
        _members(bundle).markdown(),
        "## Recipes",
        _recipes(bundle).markdown(),
    ]
    text = "\n\n".join(section.rstrip() for section in sections + _tracking(bundle))
    (folder / CARD).write_text(f"{text}\n", "utf-8")


def _tracking(bundle: Bundle) -> list[str]:
    if bundle.track is None:
        return []
    sections = ["## Tracker", Table([("key", ""), ("value", "")], [list(pair) for pair in bundle.track]).markdown()]
    if tuned := bundle.card.get("tracking"):
        sections += [markdown_text(f"Chosen by the study {tuned['study']}."), _figures(tuned).markdown()]
    return sections


def _figures(card: dict[str, Any]) -> Table:
    held_out, thresholds = card["held_out"] or {}, card.get("thresholds", {})
    rows = [[name, held_out.get(name), value, thresholds.get(name)] for name, value in card["val"].items()]
    return Table([("metric", ""), ("held out", ".3f"), ("val", ".3f"), ("least score", ".3f")], rows)


def _checks(bundle: Bundle) -> Table:
    columns = [("precision", ""), ("AP", ".4f"), ("lost", "z.4f"), ("allowed", ".4f"), ("boxes matched", ".1%")]
    rows = [
        [
            *(precision, check["bundle_ap"], check["trial_ap"] - check["bundle_ap"], check["tolerance"]["ap"]),
            *(check["matched"], check["latency"]["ms"], "{provider}, {device}".format(**check["latency"])),
        ]
        for precision, check in bundle.checks.items()
    ]
    return Table([*columns, ("ms", ".1f"), ("on", "")], rows)


def _data(data: dict[str, Any]) -> Table:
    rows = [[split, count, data["objects"][split]] for split, count in data["images"].items()]
    return Table([("split", ""), ("images", ",d"), ("objects", ",d")], rows)


def _members(bundle: Bundle) -> Table:
    columns = [("member", "d"), ("file", ""), ("weight", "g"), ("calibrated", ""), ("trainer", ""), ("trial", "")]
    rows = [
        [number, member.file, member.weight, bool(member.calibration), member.trainer, describe_member(told)]
        for number, (member, told) in enumerate(zip(bundle.members, bundle.card["members"], strict=True), 1)
    ]
    return Table(columns, rows)


def _recipes(bundle: Bundle) -> Table:
    recipes = [
        {f"{section}.{name}": value for section, part in member.recipe.items() for name, value in part.items()}
        for member in bundle.members
    ]
    keys = dict.fromkeys(key for recipe in recipes for key, value in recipe.items() if value is not None)
    columns = [("key", ""), *((f"member {number}", "") for number in range(1, len(recipes) + 1))]
    return Table(columns, [[key, *(recipe.get(key) for recipe in recipes)] for key in keys])
