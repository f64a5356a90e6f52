"""The run-time controls, shared by `Separator` and `nullsteer control`."""

from numbers import Integral, Real
from typing import Any

from nullsteer.config.settings import Settings
from nullsteer.errors import SettingsError
from nullsteer.kernels.runtime import controls as fields
from nullsteer.kernels.runtime.state import Double1


class Controls:
    """The methods are thread-safe. Each takes effect at the next block, with a ramp."""

    def __init__(self, values: Double1, settings: Settings, talker_count: int, mono: bool = False) -> None:
        """With `mono`, only the first of several outputs is played."""
        self._values, self._talker_count, self._mono = values, talker_count, mono
        self._has_geometry = bool(settings.array or settings.spacing) and settings.tracks_talkers

    def talker(self, number: int | None) -> None:
        """Route talker `number`, counted from 1, to every output. None restores the default routing."""
        if number is None and self._mono:
            raise SettingsError(f"talker=all is invalid with only one output: expected 1 to {self._talker_count}")
        if number is not None and not (_is_number(Integral, number) and 1 <= number <= self._talker_count):
            raise SettingsError(f"talker={number!r:.20} is out of range: expected 1 to {self._talker_count}")
        self._values[fields.SELECTED_TALKER] = number or fields.ALL_TALKERS

    def toward(self, degrees: float) -> None:
        """Route the talker nearest the azimuth `degrees` to every output, or silence if there is none."""
        if not self._has_geometry:
            raise SettingsError("toward needs the microphone positions: start with --array, or --spacing for a pair")
        if not (_is_number(Real, degrees) and -360 <= degrees <= 360):
            raise SettingsError(f"toward={degrees!r:.20} is out of range: expected degrees from -360 to 360")
        self._values[fields.TARGET_AZIMUTH] = degrees
        self._values[fields.SELECTED_TALKER] = fields.BY_DIRECTION

    def freeze(self) -> None:
        """Pause adaptation, and keep the current filters."""
        self._values[fields.FROZEN] = True

    def thaw(self) -> None:
        self._values[fields.FROZEN] = False

    def bypass(self) -> None:
        """Output the microphones with the same latency. Adaptation continues."""
        self._values[fields.BYPASSED] = True

    def resume(self) -> None:
        self._values[fields.BYPASSED] = False

    def reset(self) -> None:
        """Reset the adaptive state, and resume adaptation."""
        self._values[fields.FROZEN] = False
        self._values[fields.RESET_REQUESTS] += 1

    @property
    def controls(self) -> dict[str, Any]:
        """The requested values."""
        talker = int(self._values[fields.SELECTED_TALKER])
        return {
            "talker": talker if talker > 0 else None,
            "toward": float(self._values[fields.TARGET_AZIMUTH]) if talker == fields.BY_DIRECTION else None,
            "frozen": bool(self._values[fields.FROZEN]),
            "bypassed": bool(self._values[fields.BYPASSED]),
        }


def _is_number(kind: type, value: Any) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool)
