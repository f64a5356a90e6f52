"""Parsing hand-written YAML into validated structs, with errors that name the key and what was expected."""

import difflib
import os
import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec
import yaml
from msgspec import inspect

from nullsteer.config.limits import MAX_CONFIG_BYTES, MAX_CONFIG_DEPTH
from nullsteer.errors import SettingsError

SYNTAX_HINTS = {
    "'\\t'": "indent with spaces, not tabs",
    "'`'": "remove the lines of ```",
    "mapping values": "check the indentation here and above, and that a plain space follows each colon",
}


class _StrictLoader(yaml.SafeLoader):
    """Rejects what could hide a setting or exhaust memory: repeated keys, aliases, tags and deep nesting."""

    depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):
            raise yaml.MarkedYAMLError(problem="write the value out: no aliases", problem_mark=self.get_mark())
        if self.peek_event().tag:
            raise yaml.MarkedYAMLError(problem="write a plain value: no tags with !", problem_mark=self.get_mark())
        if self.depth > MAX_CONFIG_DEPTH:
            raise yaml.MarkedYAMLError(problem=f"over {MAX_CONFIG_DEPTH} levels deep", problem_mark=self.get_mark())
        self.depth += 1
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode) or key.value in seen:
                raise yaml.MarkedYAMLError(problem="give each key once, as a plain word", problem_mark=key.start_mark)
            seen.add(key.value)
        return {key.value: self.construct_object(value, deep=True) for key, value in node.value}

    def construct_number(self, node: Any) -> str:
        """YAML 1.1 reads 010 as 8 and 1:30 as 90, so msgspec parses numbers. It needs a digit before the point."""
        return re.sub(r"^\.", "0.", node.value.removeprefix("+")).removesuffix(".")


for _tag in ("int", "float", "timestamp"):
    _StrictLoader.add_constructor(f"tag:yaml.org,2002:{_tag}", _StrictLoader.construct_number)


def parse_yaml(text: str | bytes, origin: str) -> Any:
    try:
        return yaml.load(text, _StrictLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = next((f": {hint}" for symptom, hint in SYNTAX_HINTS.items() if symptom in str(error.problem)), "")
        raise SettingsError(f"{origin}{line}: {error.problem}{hint}") from None
    except yaml.YAMLError:
        raise SettingsError(f"{origin} is not UTF-8 text: save it as UTF-8") from None


def expand_path(name: str | Path, directory: Path = Path()) -> Path:
    """Expand `~`, which a shell does not in quotes or after `=`."""
    return directory / os.path.expanduser(name)  # noqa: PTH111 (Path.expanduser raises for an unknown user)


def read_config_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            text = file.read(MAX_CONFIG_BYTES + 1)
    except OSError as error:
        raise SettingsError(f"cannot read {path}: {error.strerror}") from None
    if len(text) > MAX_CONFIG_BYTES:
        raise SettingsError(f"{path} is over the limit of {MAX_CONFIG_BYTES} bytes for a config file")
    return text


def read_yaml_mapping(path: Path) -> dict[str, Any]:
    content = parse_yaml(read_config_bytes(path), str(path))
    if not isinstance(content, dict | None):
        raise SettingsError(f"{path} must hold lines of the form 'key: value', with a space after the colon")
    return content or {}


def find_closest_match(word: str, choices: Iterable[str]) -> str:
    return difflib.get_close_matches(unicodedata.normalize("NFKC", word).lower(), choices, n=1, cutoff=0)[0]


def convert_to_struct[Schema](content: Any, schema: type[Schema]) -> Schema:
    """Build `schema`, a msgspec struct that forbids unknown fields, from parsed YAML."""
    try:
        return msgspec.convert(content, schema, strict=False)
    except msgspec.ValidationError as error:
        message, _, key = str(error).partition(" - at `$.")
        raise SettingsError(_describe_validation_error(message, key.rstrip("`"), content, schema)) from None


def _describe_validation_error(message: str, key: str, value: Any, schema: type) -> str:
    """Rewrite msgspec's `message` about the path `key` into `value`, such as talkers[0].angle."""
    kind: Any = inspect.type_info(schema)
    for step in re.findall(r"\w+", key):
        value = value[int(step) if isinstance(value, list | tuple) else step]
        kind = _get_field_types(kind).get(step, kind)
    if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", message, re.DOTALL):
        prefix, names = f"{key}." if key else "", _get_field_types(kind)
        aliases = {name.rpartition(".")[2]: name for name in reversed(names)} | {name: name for name in names}
        suggestion = aliases[find_closest_match(unknown[1], aliases)]
        return f"unknown key {prefix}{unknown[1]}: did you mean {prefix}{suggestion}?"
    if isinstance(kind, inspect.LiteralType):
        choices = [str(choice) for choice in kind.values]
        suggestion = find_closest_match(str(value), choices)
        return f"{key}={value!r} is none of {', '.join(choices)}: did you mean {suggestion}?"
    message = message.replace(", got `str`", "").replace(" | null`", "`")
    message = message.replace("`float`", "a number").replace("`int`", "a whole number")
    message = message.replace("`bool`", "true or false").replace("`object`", "indented 'key: value' lines")
    if isinstance(value, dict):
        return f"{key}: {message}" if key else message
    looks_numeric = "a number" in message and re.match(r"-?\d.*[^\d.]", str(value))
    hint = " (write digits with a decimal point, and no unit)" if looks_numeric else ""
    return f"{key}={value!r} is invalid: {message[0].lower()}{message[1:]}{hint}"


def _get_field_types(kind: inspect.Type) -> dict[str, inspect.Type]:
    """Return the types of all fields within `kind` by dotted name, without their metadata."""
    match kind:
        case inspect.StructType():
            types = {field.encode_name: getattr(field.type, "type", field.type) for field in kind.fields}
            nested = {f"{key}.{name}": inner for key in types for name, inner in _get_field_types(types[key]).items()}
            return types | nested
        case inspect.UnionType():
            return max(map(_get_field_types, kind.types), key=len)
        case inspect.ListType():
            return _get_field_types(kind.item_type)
    return {}
