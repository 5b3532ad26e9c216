"""The settings for images, sound and video, wherever transformers keeps them and with its defaults."""

import inspect
import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib import import_module
from typing import Any, NamedTuple

from weightsmith.checkpoint.config import CONFIG_NAME
from weightsmith.checkpoint.side_files import PROCESSOR_NAME, Purpose
from weightsmith.reference.mistakes import Mistake
from weightsmith.verification.checks.side.settings import key_findings
from weightsmith.verification.checks.side.sides import ADDED, MISSING, Sides, contrast, differs, warning
from weightsmith.verification.evidence.side_files import SideFacts
from weightsmith.verification.evidence.side_files.loading import NotLoaded, folder_of, using_transformers
from weightsmith.verification.verdict import Result

_OLDER, _OLDER_VIDEO = "preprocessor_config.json", "video_preprocessor_config.json"
PROCESSOR_FILES = (PROCESSOR_NAME, _OLDER, _OLDER_VIDEO)

_CLASS = "processor_class"
_LOADERS = {
    "image_processor": ("AutoImageProcessor", _OLDER),
    "feature_extractor": ("AutoFeatureExtractor", _OLDER),
    "video_processor": ("AutoVideoProcessor", _OLDER_VIDEO),
}


class _Section(NamedTuple):
    file: str
    prefix: str
    values: dict[str, Any]


def compare_processors(sides: Sides) -> Iterator[Result]:
    changes = {name: change for name, change in sides.changes(Purpose.SETTINGS).items() if name in PROCESSOR_FILES}
    if not changes or not sides.refused.isdisjoint(PROCESSOR_FILES):
        return
    expected, found = _sections(sides.expected), _sections(sides.found)
    for part in _LOADERS:
        was, now = expected.get(part), found.get(part)
        if was and now:
            yield from _compare_section(sides, part, was, now)
        elif only := was or now:
            change = MISSING if was else ADDED
            whole = changes.get(only.file) == change
            yield differs(
                only.file, Mistake.SIDE_FILE, change if whole else f"has {part} on one side only: it {change}"
            )
    yield from _compare_processor(sides)
    for name in changes.keys() - {PROCESSOR_NAME} - {section.file for section in found.values()}:
        if changes[name] != MISSING:
            yield warning(f"{name} {changes[name]}. {PROCESSOR_NAME} overrules it, but another loader may read it.")


def _files(facts: SideFacts) -> dict[str, dict[str, Any]]:
    parsed = {name: json.loads(facts.settings[name]) for name in PROCESSOR_FILES if name in facts.settings}
    return {name: values for name, values in parsed.items() if isinstance(values, dict)}


def _sections(facts: SideFacts) -> dict[str, _Section]:
    """A section of the processor's config comes before the older file."""
    files, sections = _files(facts), {}
    if (older := files.get(_OLDER)) is not None:
        if audio := "sampling_rate" in older or "feature_size" in older:
            sections["feature_extractor"] = _Section(_OLDER, "", older)
        if not audio or "image_processor_type" in older:
            sections["image_processor"] = _Section(_OLDER, "", older)
    if _OLDER_VIDEO in files:
        sections["video_processor"] = _Section(_OLDER_VIDEO, "", files[_OLDER_VIDEO])
    for key, part in {"audio_processor": "feature_extractor", **{part: part for part in _LOADERS}}.items():
        if isinstance(nested := files.get(PROCESSOR_NAME, {}).get(key), dict):
            sections[part] = _Section(PROCESSOR_NAME, f"{key}.", nested)
    return sections


def _compare_section(sides: Sides, part: str, was: _Section, now: _Section) -> Iterator[Result]:
    wanted, values = _without_class(was.values), _without_class(now.values)
    if wanted == values:  # A null may overrule a default, so it counts until both are loaded.
        return
    stated = list(key_findings(now.file, wanted, values, now.prefix))
    try:
        wanted = _loaded(part, wanted, sides.expected_config)
    except NotLoaded as error:
        yield from stated
        yield warning(f"{now.file} was compared without its defaults, as the source's cannot be loaded ({error}).")
        return
    try:
        yield from key_findings(now.file, wanted, _loaded(part, values, sides.checkpoint.config.raw), now.prefix)
    except NotLoaded as error:
        yield differs(now.file, Mistake.UNLOADABLE, f"is refused by transformers ({error})")


def _loaded(part: str, values: dict[str, Any], config: Mapping[str, Any]) -> dict[str, Any]:
    loader, name = _LOADERS[part]
    files = {name: json.dumps(values).encode(), CONFIG_NAME: json.dumps(dict(config)).encode()}
    with folder_of(files) as folder, using_transformers() as transformers:
        loaded = getattr(transformers, loader).from_pretrained(folder, trust_remote_code=False)
        return _without_class(json.loads(loaded.to_json_string())) | {"auto_map": values.get("auto_map")}


def _without_class(values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if key.removeprefix("_") != _CLASS}


def _compare_processor(sides: Sides) -> Iterator[Result]:
    """The class that joins the parts, and its own options."""
    expected, found = _files(sides.expected), _files(sides.found)
    was, now = _class_of(expected, sides.expected_config), _class_of(found, sides.checkpoint.config.raw)
    if was != now and found:
        file = next((name for name in found if _CLASS in found[name]), next(iter(found)))
        yield differs(file, Mistake.SETTINGS, f"gives {_CLASS} as {contrast(now, was)}", _CLASS)
    elsewhere = {*_LOADERS, "audio_processor", "chat_template", _CLASS}
    wanted, values = (
        {k: v for k, v in f.get(PROCESSOR_NAME, {}).items() if k not in elsewhere} for f in (expected, found)
    )
    defaults = {}
    with suppress(NotLoaded), using_transformers() as transformers:
        options = inspect.signature(getattr(transformers, str(was)).__init__).parameters.values()
        defaults = {option.name: option.default for option in options if option.default is not option.empty}
    yield from key_findings(PROCESSOR_NAME, defaults | wanted, defaults | values)


def _class_of(files: Mapping[str, dict[str, Any]], config: Mapping[str, Any]) -> object:
    by_model_type = import_module("transformers.models.auto.processing_auto").PROCESSOR_MAPPING_NAMES
    stated = (values[_CLASS] for values in (*files.values(), config) if values.get(_CLASS))
    return next(stated, by_model_type.get(str(config.get("model_type"))))
