"""Estimating the drift between the sample clocks of two recorders, and their offset to one sample.

Drift shifts the phase of the cross-spectrum of two microphones at a constant rate that is equal for all talkers. So the
drift is the rate at which the cross-spectrum best correlates with itself some seconds later. This needs no talker
detection, and a moving talker decorrelates the cross-spectrum more than they shift it.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nullsteer.files.lag import MAX_DRIFT, Spectra, compute_phase_spectra
from nullsteer.files.timeline import Clock, Track

HOP_SECONDS = 0.128
HOP_MULTIPLE = 256  # a fast FFT size
WINDOW_HOPS = 256  # 33 s, within which cross-spectra are compared
MIN_LAG_HOPS = 16  # over shorter lags even a moving talker's cross-spectrum is stationary
BAND_FRACTION = 7 / 8  # of the band up to MAX_FREQUENCY_HZ, below anti-aliasing filters
MAX_FREQUENCY_HZ = 8000
DRIFT_STEP = 0.06e-6
PRODUCT_STEP = 64  # an error of 0.1 rad at the largest drift
PROBE_HOPS = 128
PROBE_MAX_HZ = 3000
PROBE_DRIFT_STEP = 2e-6
MAX_PROBE_COUNT = 8
MIN_SCORE = 8.0  # standard deviations above chance
MIN_RELATIVE_CORRELATION = 0.1  # of the value at lag 0; a short clip has only rounding errors at long lags
SIGNIFICANT_CORRELATION_RATIO = 1.6  # over zero drift; moving talkers reach 1.2, and 10 ppm far more
NEGLIGIBLE_SLIP_SECONDS = 10e-6
MAX_ACOUSTIC_SECONDS = 0.008  # a smaller lag may be the propagation delay between the microphones
SEARCH_SECONDS = 0.024
MIN_FRAME_SCORE = 5.0  # standard deviations
MIN_VOTE_COUNT = 3
SECOND_TALKER_VOTE_RATIO = 0.15  # relative to the first talker's votes
MIN_NONACOUSTIC_FRACTION = 0.25  # of the windows, with a lag that no acoustic path explains


class Drift(NamedTuple):
    rate: float = 0.0
    is_significant: bool = False  # too strong to be caused by a moving talker


def measure_clock(reference: Track, other: Track, position: int, lag: int) -> Clock | None:
    """Return the clock of `other`, which has about `lag` at the reference's sample `position`.

    It is `Clock()` if both tracks may share a recorder, and None if they have no common signal at that lag.
    """
    rate, reference_buffer, other_buffer = reference.rate, reference.create_buffer(), other.create_buffer()
    hop, bin_count = _get_hop_and_bin_count(rate, MAX_FREQUENCY_HZ)
    overlap = range(max(0, -lag), min(reference.frame_count, other.frame_count - lag))
    autocorrelation = np.zeros((WINDOW_HOPS, bin_count), np.complex64)
    drift, path_lags = Drift(), dict[int, NDArray]()  # by the position of a window
    for count, start in enumerate(starts := overlap[:: WINDOW_HOPS * hop], 1):
        window_lag = lag + round(drift.rate * (start - position))  # keeps the frames of both tracks aligned
        first = compute_phase_spectra(reference_buffer.read_frames(start, (WINDOW_HOPS + 1) * hop), hop, bin_count)
        second = other_buffer.read_frames(start + window_lag, (WINDOW_HOPS + 1) * hop)
        cross_spectrum = compute_phase_spectra(second, hop, bin_count) * first.conj()
        autocorrelation += _autocorrelate(cross_spectrum)
        if count.bit_count() == 1 or count == len(starts) or not drift.rate:
            drift = _find_drift(autocorrelation, DRIFT_STEP) or Drift()
        if len(paths := _find_paths(cross_spectrum, drift.rate, hop, round(SEARCH_SECONDS * rate))):
            path_lags[start + hop] = window_lag + paths
    if not path_lags:
        return None
    # Files of equal length almost always share a recorder, so any lag within a room's size counts as acoustic.
    max_lag = rate * (SEARCH_SECONDS if reference.frame_count == other.frame_count else MAX_ACOUSTIC_SECONDS)
    nonacoustic_fraction = np.mean([np.abs(paths).min() > max_lag for paths in path_lags.values()])
    if nonacoustic_fraction < MIN_NONACOUSTIC_FRACTION and not drift.is_significant:
        return Clock()
    drift_rate = drift.rate if abs(drift.rate) * len(overlap) / rate > NEGLIGIBLE_SLIP_SECONDS else 0.0
    # The midpoint of the talkers' lags, which keeps each talker on the side of their own microphone.
    offset = round(np.median([(paths[0] + paths[-1]) / 2 - drift_rate * start for start, paths in path_lags.items()]))
    return Clock(offset=offset if abs(offset) > MAX_ACOUSTIC_SECONDS * rate else 0, drift=drift_rate)


def split_track_by_clock(track: Track, max_tdoa_seconds: float) -> list[Track]:
    """Return the channels that share the first one's clock, and then each other channel as a track of its own.

    A talker who walks steadily resembles drift, but shifts the lag by at most twice `max_tdoa_seconds`.
    """
    hop, bin_count = _get_hop_and_bin_count(track.rate, PROBE_MAX_HZ)
    buffer, drifts = track.create_buffer(), dict[int, Drift]()  # by column, once there was enough common signal
    for start in range(0, MAX_PROBE_COUNT * PROBE_HOPS * hop, PROBE_HOPS * hop):
        columns = [column for column in range(1, len(track.channels)) if column not in drifts]
        if not columns or start > buffer.end_position:
            break
        audio = buffer.read_frames(start, (PROBE_HOPS + 1) * hop)
        first = compute_phase_spectra(audio[:, :1], hop, bin_count).conj()
        for column in columns:
            cross_spectrum = compute_phase_spectra(audio[:, [column]], hop, bin_count) * first
            if drift := _find_drift(_autocorrelate(cross_spectrum), PROBE_DRIFT_STEP):
                drifts[column] = drift
    min_rate = 2 * max_tdoa_seconds * track.rate / (track.frame_count or buffer.end_position or 1)
    drifting = sorted(track.channels[k] for k, d in drifts.items() if d.is_significant and abs(d.rate) > min_rate)
    locked = tuple(channel for channel in track.channels if channel not in drifting)
    return [track._replace(channels=channels) for channels in [locked, *zip(drifting, strict=True)]]


def _get_hop_and_bin_count(rate: int, max_frequency_hz: float) -> tuple[int, int]:
    """Return the hop in samples and the number of bins up to `max_frequency_hz`."""
    hop = HOP_MULTIPLE * max(1, round(HOP_SECONDS * rate / HOP_MULTIPLE))
    return hop, round(BAND_FRACTION * hop * min(1, 2 * max_frequency_hz / rate))


def _autocorrelate(cross_spectrum: Spectra) -> Spectra:
    """Return the autocorrelation of `cross_spectrum` over frames, (lags, bins)."""
    frame_count, bin_count = cross_spectrum.shape
    # The direct path is clipped to the level of the reflections, since a talker's movement shifts it most.
    paths = np.fft.ifft(cross_spectrum, 1 << bin_count.bit_length())
    ceiling = np.sqrt(np.mean(np.abs(paths) ** 2, axis=1, keepdims=True))
    clipped = np.fft.fft(np.sign(paths) * np.minimum(np.abs(paths), ceiling))[:, :bin_count].astype(np.complex64)
    power = np.abs(np.fft.fft(clipped, 2 * frame_count, axis=0)) ** 2
    return np.fft.ifft(power, axis=0)[:frame_count].astype(np.complex64)


def _find_drift(autocorrelation: Spectra, drift_step: float) -> Drift | None:
    """Drift rotates each value by π · drift · lag · bin, so one FFT over lag · bin evaluates every candidate."""
    distant = autocorrelation[MIN_LAG_HOPS:]
    products = np.outer(np.arange(MIN_LAG_HOPS, len(autocorrelation)), np.arange(autocorrelation.shape[1]))
    cells = (products.ravel() + PRODUCT_STEP // 2) // PRODUCT_STEP
    sums = np.bincount(cells, distant.real.ravel()) + 1j * np.bincount(cells, distant.imag.ravel())
    size = 1 << round(2 / (PRODUCT_STEP * drift_step)).bit_length()
    rates = np.fft.fftfreq(size, -PRODUCT_STEP / 2)
    correlations = np.where(np.abs(rates) <= MAX_DRIFT, np.fft.fft(sums, size).real, 0)
    peak = correlations.max()
    if peak <= MIN_SCORE * np.linalg.norm(distant) + MIN_RELATIVE_CORRELATION * autocorrelation[0].real.sum():
        return None
    return Drift(float(rates[correlations.argmax()]), bool(peak > SIGNIFICANT_CORRELATION_RATIO * correlations[0]))


def _find_paths(cross_spectrum: Spectra, drift_rate: float, hop: int, max_lag: int) -> NDArray[np.intp]:
    """Return the talkers' lags, ascending. Each frame votes for its strongest path, which excludes reflections."""
    angles = np.float32(np.pi * drift_rate) * np.outer(*map(np.arange, cross_spectrum.shape)).astype(np.float32)
    correlation = np.abs(np.fft.irfft(cross_spectrum * (np.cos(angles) + 1j * np.sin(angles)), 2 * hop))
    in_range = correlation[:, np.arange(-max_lag, max_lag + 1)]
    has_peak = in_range.max(axis=1) > MIN_FRAME_SCORE * np.sqrt(np.mean(correlation**2, axis=1))
    votes = np.bincount(in_range.argmax(axis=1)[has_peak], minlength=1)
    return np.flatnonzero(votes >= max(MIN_VOTE_COUNT, SECOND_TALKER_VOTE_RATIO * votes.max())) - max_lag
