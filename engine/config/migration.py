"""Migrating settings that earlier releases stored. A batch manifest needs its audio, so `jobs` migrates that."""

from typing import Any

REMOVED_KEYS = {  # by section
    "offline": ("short_rounds", "long_frame_ms", "long_rounds"),
    "tracker": ("quick_ms", "steady_ms"),
}


def migrate_settings(content: dict[str, Any]) -> None:
    for section, keys in REMOVED_KEYS.items():
        if isinstance(content.get(section), dict):
            content[section] = {key: value for key, value in content[section].items() if key not in keys}
    crosstalk = content.get("crosstalk")
    if isinstance(crosstalk, dict) and crosstalk.get("method") in ("bold", "careful"):  # 0.1.0's post-filters
        crosstalk["method"] = "model"
