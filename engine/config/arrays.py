"""Array geometry: common arrays by name, and others from a file.

Positions are in metres. Azimuth is counted from +x towards +y. docs/arrays.md has the source of each named array.
"""

import math
import re
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple

from nullsteer.config import parsing
from nullsteer.config.limits import MAX_CHANNELS, MAX_SPACING_METRES, MIN_SPACING_METRES
from nullsteer.errors import SettingsError

METRES_PER_UNIT = {"": 1.0, "m": 1.0, "cm": 0.01, "mm": 0.001, "in": 0.0254}
YAML_SUFFIXES = ".yaml", ".yml", ".json"
COMMENT = re.compile(r"#(?![A-Z/0]+[!?]|N/A).*")  # but not a spreadsheet's #DIV/0!
CHANNEL_MAP_KEYS = "channels", "reference"
SPACING_HINT = f"expected {MIN_SPACING_METRES} to {MAX_SPACING_METRES} (metres), or a value with a unit such as 4cm"


class MicrophoneArray(NamedTuple):
    microphones: Any  # rows of x, y and optionally z
    channels: Any = None  # the input channel of each, counted from 1
    reference: Any = None
    device_name: str | None = None  # a substring of the audio device's name


def _create_square(diagonal: float, first_degrees: float, step_degrees: float = 90) -> list[list[float]]:
    angles = (math.radians(first_degrees + k * step_degrees) for k in range(4))
    return [[round(diagonal / 2 * part(angle), 4) + 0.0 for part in (math.cos, math.sin)] for angle in angles]


ARRAYS = {
    "respeaker-usb": MicrophoneArray(_create_square(0.064, 45), (2, 3, 4, 5), (6,), "ReSpeaker 4 Mic Array"),
    "respeaker-xvf3800": MicrophoneArray(_create_square(0.0933, -45), (3, 4, 5, 6), device_name="XVF3800"),
    "respeaker-hat": MicrophoneArray(_create_square(0.081, 180, -90), (1, 2, 3, 4)),
}


def parse_metres(value: Any) -> float:
    """Parse a length with an optional unit. Return NaN if `value` is not a length."""
    match = re.fullmatch(r"([+-]?[\d.,]*\d(?:e[+-]?\d+)?)\.?\s*([a-z]*)", str(value).strip().lower().replace("−", "-"))
    try:
        return float(match[1].replace(",", ".")) * METRES_PER_UNIT[match[2]] if match else math.nan
    except KeyError, ValueError:
        return math.nan


def parse_spacing(value: Any) -> float:
    if not MIN_SPACING_METRES <= parse_metres(value) <= MAX_SPACING_METRES:
        raise SettingsError(f"spacing={value} is out of range: {SPACING_HINT}")
    return parse_metres(value)


def parse_channel_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple | None) else re.split(r"[,;\s]+", str(value).strip())


def resolve_array(content: dict[str, Any], directory: Path) -> None:
    """Replace `content["array"]` by its positions, and default `channels` and `reference` to its channel map."""
    array = _load_array(content["array"], directory)
    positions = _parse_positions(array.microphones)
    mapped = [str(channel) for channel in parse_channel_list(array.channels) or []]
    references = [str(channel) for channel in content.get("reference") or parse_channel_list(array.reference) or []]
    selected = [str(channel) for channel in content.get("channels") or mapped]
    if mapped and len(mapped) != len(positions):
        raise SettingsError(f"array has {len(mapped)} channels for {len(positions)} microphones: expected one each")
    microphones = [channel for channel in selected if channel not in references]
    if mapped and set(microphones) <= set(mapped):  # other channels replace the whole map
        positions = _parse_positions([positions[mapped.index(channel)] for channel in microphones])
        content["channels"], content["reference"] = selected, references or None
    content["array"] = positions


def is_file_name(value: Any) -> bool:
    return isinstance(value, Path) or (isinstance(value, str) and value[:1] != "[" and value.lower() not in ARRAYS)


def _load_array(value: Any, directory: Path) -> MicrophoneArray:
    if is_file_name(value):
        value = _read_array_file(parsing.expand_path(value, directory))
    elif isinstance(value, str):
        if named := ARRAYS.get(value.lower()):
            return named
        value = parsing.parse_yaml(value, "array")
    if not isinstance(value, dict):
        return MicrophoneArray(value)
    if "microphones" not in value or not value.keys() <= {"microphones", *CHANNEL_MAP_KEYS}:
        raise SettingsError(f"array has the keys {[*value]}: expected microphones, and optionally channels, reference")
    return MicrophoneArray(**value)


def _read_array_file(path: Path) -> Any:
    if not path.exists():
        raise SettingsError(f"array={path} is neither a file nor one of {', '.join(ARRAYS)}")
    data = parsing.read_config_bytes(path)
    if path.suffix.lower() in YAML_SUFFIXES:
        return parsing.parse_yaml(data, str(path))
    try:
        text = COMMENT.sub("", data.decode("utf-8-sig")).replace('"', "").lower()
    except UnicodeDecodeError:
        raise SettingsError(f"{path} is not UTF-8 text: save it as UTF-8") from None
    rows = [_split_cells(line) for line in text.splitlines() if line.strip(" \t,;")]
    if not (rows and {"x", "y"} <= set(rows[0])):
        return rows
    columns = [rows[0].index(axis) for axis in "xyz" if axis in rows[0]]
    return [[row[column] for column in columns if column < len(row)] for row in rows[1:]]


def _split_cells(line: str) -> list[str]:
    """In a line with semicolons or tabs, a comma is a decimal delimiter."""
    line = line.strip(" ").rstrip(" \t,;")
    delimiter = next((delimiter for delimiter in (";", "\t", ",") if delimiter in line.strip()), None)
    return [cell.strip() for cell in line.split(delimiter)]


def _parse_positions(rows: Any) -> list[list[float]]:
    rows = rows.tolist() if hasattr(rows, "tolist") else rows
    if not isinstance(rows, list | tuple) or not 2 <= len(rows) <= MAX_CHANNELS:
        raise SettingsError(f"array={rows!r:.60}: expected 2 to {MAX_CHANNELS} microphones, each as x, y or x, y, z")
    positions = []
    for row in rows:
        position = [parse_metres(cell) for cell in row] if isinstance(row, list | tuple) else []
        if len(position) not in (2, 3) or not all(map(math.isfinite, position)):
            raise SettingsError(f"array: {row!r:.60} is not a position: expected x, y or x, y, z, such as 0.032, 0")
        positions.append([*position, 0.0][:3])
    for (i, a), (j, b) in combinations(enumerate(positions, 1), 2):
        if not MIN_SPACING_METRES <= math.dist(a, b) <= MAX_SPACING_METRES:
            raise SettingsError(f"array: microphones {i} and {j} are {math.dist(a, b):.3g} m apart: {SPACING_HINT}")
    if max(math.dist(position[:2], positions[0][:2]) for position in positions) < MIN_SPACING_METRES:
        raise SettingsError("array: microphones on a vertical line give no azimuth: expected different x or y")
    return positions
