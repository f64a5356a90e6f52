"""Calibration with hindsight: only confirmed gain steps count, each from its very sample."""

from itertools import pairwise

import numpy as np

from nullsteer.graph.timing import Timing
from nullsteer.kernels.dsp import spectrogram, stft
from nullsteer.kernels.input import calibration, gain_steps
from nullsteer.kernels.input.validity import DEAD_POWER_RATIO
from nullsteer.kernels.runtime.state import Int1, Int2, Real1, Real2, aligned_copy, aligned_zeros, complex_zeros

MIN_TENTATIVE_FRAMES = 60  # frames that will do for a tentative step near the end
SEARCH_FRAMES = 2  # frames to either side, for the sample
OWN_FRAME_RATIO = 10.0  # of a microphone's power to all others', in a frame of its own talker
MIN_DYNAMIC_RANGE = 1e3  # of a track's loud frames to its quiet ones: with less it may hold only noise
MAX_TRACK_RATIO = 100.0  # of the loudest track's power to another's, beyond which that one is amplified


class GainCalibrator:
    """Corrects consecutive windows to the gains with which the recording began."""

    def __init__(self, timing: Timing, overlap: int) -> None:
        self.frame_length = timing.round_to_blocks(calibration.FRAME_MS)
        self.grid = timing.get_grid(self.frame_length, self.frame_length)
        # Gain steps within this many samples of a window's end are left to the next window.
        self.handover_samples = overlap - gain_steps.WARMUP_FRAMES * self.frame_length
        self.carried_gains: dict[int, float] = {}  # from the first window in which a microphone is close to the first

    def find_corrections(self, microphones: Real2) -> list[tuple[int, slice, float]]:
        """Return (microphone index, span of samples, gain) for each span that needs a gain."""
        state, ratios, events = self._observe_frames(microphones)
        corrections, length = _find_quiet_tracks(microphones, self.frame_length), microphones.shape[1]
        for mic in range(1, len(microphones)):
            steps, starts, gains = _get_confirmed_steps(events[mic]), [0], np.ones(1)
            if steps:
                gains = 10 ** (-np.array([np.nanmean(part) for part in np.split(ratios[mic], steps)]) / 20)
            for step, pair in zip(steps, pairwise(gains), strict=True):
                search_span = slice(
                    max((step - SEARCH_FRAMES) * self.frame_length, starts[-1]),
                    (step + SEARCH_FRAMES) * self.frame_length,
                )
                starts.append(
                    search_span.start
                    + _find_step_sample(microphones[0, search_span], microphones[mic, search_span], *pair)
                )
            if mic not in self.carried_gains and not state.is_close[mic]:
                continue
            gains *= self.carried_gains.get(mic, state.correction[mic]) / gains[0]
            for (start, stop), gain in zip(pairwise([*starts, length]), gains.tolist(), strict=True):
                if gain != 1:
                    corrections.append((mic, slice(start, stop), gain))
                if start < length - self.handover_samples:
                    self.carried_gains[mic] = gain
        return corrections

    def _observe_frames(self, microphones: Real2) -> tuple[calibration.Calibration, Real2, Int2]:
        frame_length = self.frame_length
        mic_count = len(microphones)
        frame_count = microphones.shape[1] // self.frame_length
        x = complex_zeros(frame_count, mic_count, self.grid.width)
        spectrogram.compute_stft(
            microphones,
            aligned_copy(stft.hann_window(frame_length)),
            0,
            frame_length,
            aligned_zeros(mic_count, frame_length),
            x,
        )
        ratios, events = aligned_zeros(mic_count, frame_count), aligned_zeros(mic_count, frame_count, dtype=np.int64)
        state = calibration.create_calibration(mic_count, self.grid)
        calibration.observe_spectrogram(state, x, ratios, events)
        return state, ratios, events


def _find_quiet_tracks(microphones: Real2, frame_length: int) -> list[tuple[int, slice, float]]:
    """Return corrections that raise each much quieter close-miked track to the level of the loudest."""
    frames = microphones[:, : microphones.shape[1] // frame_length * frame_length]
    powers = np.square(frames, dtype=float).reshape(len(frames), -1, frame_length).sum(axis=2)
    if not powers.size:
        return []
    own_energies = (powers * (powers > OWN_FRAME_RATIO * (powers.sum(axis=0) - powers))).sum(axis=1)
    quiet, levels = np.quantile(powers, 0.1, axis=1), np.vecdot(powers, powers) / (powers.sum(axis=1) + 1e-30)
    is_track = (own_energies > 0.5 * powers.sum(axis=1)) & (levels > MIN_DYNAMIC_RANGE * quiet)
    is_quiet = is_track & (levels * MAX_TRACK_RATIO < levels.max()) & (levels > DEAD_POWER_RATIO * levels.max())
    return [(mic, slice(None), float(np.sqrt(levels.max() / levels[mic]))) for mic in np.flatnonzero(is_quiet).tolist()]


def _get_confirmed_steps(events: Int1) -> list[int]:
    confirmed: list[int] = []
    tentative: list[int] = []
    for frame in np.flatnonzero(events).tolist():
        if events[frame] == gain_steps.STEPPED:
            tentative.append(frame + 1 - gain_steps.OUTLIER_FRAMES)
        elif events[frame] == gain_steps.CONFIRMED:
            confirmed, tentative = confirmed + tentative, []
        else:
            tentative = []
    return confirmed + tentative if tentative and tentative[-1] + MIN_TENTATIVE_FRAMES < len(events) else confirmed


def _find_step_sample(first: Real1, other: Real1, old_gain: float, new_gain: float) -> int:
    """Return the index at which a change from `old_gain` to `new_gain` best matches `other` to `first`."""
    return int(np.argmin(np.cumsum((old_gain * other - first) ** 2 - (new_gain * other - first) ** 2)))
