"""The output of a stage of the audio path, with its delay."""

from typing import NamedTuple

from nullsteer.kernels.runtime.state import Real2


class Signal(NamedTuple):
    ring: Real2
    lags: dict[str, int]  # samples behind the microphones, by cause

    @property
    def lag(self) -> int:
        return sum(self.lags.values())
