"""Loading settings: flags override a config file, which overrides its preset."""

from collections.abc import Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

import msgspec

from nullsteer.config import parsing
from nullsteer.config.arrays import CHANNEL_MAP_KEYS, parse_channel_list, parse_spacing, resolve_array
from nullsteer.config.migration import migrate_settings
from nullsteer.config.settings import Settings
from nullsteer.errors import SettingsError

PRESET_DIRECTORY = files("nullsteer.configs")


def read_presets() -> dict[str, str]:
    """Return each preset's YAML text by name."""
    names = sorted(file.name for file in PRESET_DIRECTORY.iterdir() if file.name.endswith(".yaml"))
    return {name.removesuffix(".yaml"): (PRESET_DIRECTORY / name).read_text("utf-8") for name in names}


def get_preset_summaries() -> dict[str, str]:
    """Return the comment on each preset's first line by name."""
    return {name: text.partition("\n")[0].lstrip("# ") for name, text in read_presets().items()}


def load_settings(
    preset: str | None = None,
    file: Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    default: str = "live",
) -> Settings:
    """`overrides` has dotted keys, such as "crosstalk.enabled". A file may name its own `preset`."""
    file, overrides = file and parsing.expand_path(file), overrides or {}
    stored = parsing.read_yaml_mapping(file) if file else {}
    stored_preset = stored.pop("preset", None)
    name, presets = str(preset or stored_preset or default), read_presets()
    if name not in presets:
        raise SettingsError(f"no preset is named {name}: did you mean {parsing.find_closest_match(name, presets)}?")
    content = parsing.parse_yaml(presets[name], name) or {}
    for key, value in [*stored.items(), *overrides.items()]:
        _apply_override(content, key, value)
    migrate_settings(content)
    if content.get("spacing") is not None:
        content["spacing"] = parse_spacing(content["spacing"])
    for key in CHANNEL_MAP_KEYS:
        content[key] = parse_channel_list(content.get(key))
    # Paths in a config file are relative to its directory.
    directories = {key: file.parent if file and key not in overrides else Path() for key in ("array", "state")}
    if content.get("array") is not None:
        resolve_array(content, directories["array"])
    if isinstance(content.get("state"), str | Path):
        content["state"] = str(parsing.expand_path(content["state"], directories["state"]).absolute())
    return parsing.convert_to_struct(content, Settings)


def parse_assignments(assignments: Sequence[str]) -> dict[str, Any]:
    """Parse the KEY=VALUE arguments of --set."""
    overrides = {}
    for assignment in assignments:
        key, _, value = assignment.partition("=")
        if not value.strip():
            raise SettingsError(f"--set {assignment}: expected KEY=VALUE, such as crosstalk.enabled=false")
        overrides[key.strip()] = parsing.parse_yaml(value, f"--set {key}")
    return overrides


def _apply_override(content: dict[str, Any], key: str, value: Any) -> None:
    section, _, inner = key.partition(".")
    if inner:
        value = {inner: value}
    if isinstance(value, dict) and isinstance(content.get(section), dict):
        content[section] |= value
    elif value is not None or not isinstance(getattr(Settings(), section, None), msgspec.Struct):
        content[section] = value  # a section whose lines are all commented out changes nothing


def format_settings(section: msgspec.Struct, indent: str = "") -> str:
    """Return `section` as a config file, with each field's description and range as a comment."""
    lines = []
    for field in msgspec.structs.fields(section):
        value, meta = getattr(section, field.name), field.type.__metadata__[0]
        is_nested, is_word = isinstance(value, msgspec.Struct), isinstance(value, str) and value.isalpha()
        text = "" if is_nested else f" {value if is_word else msgspec.json.encode(value).decode()}"
        limits = f" ({meta.ge:g} to {meta.le:g})" if meta.ge is not None else ""
        lines.append(f"{indent}{field.name}:{text.removesuffix('.0')}".ljust(27) + f" # {meta.description}{limits}")
        if is_nested:
            lines.append(format_settings(value, indent + "  "))
    return "\n".join(lines)
