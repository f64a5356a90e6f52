"""The report's figures. Those with a time axis have equal margins, so that they are aligned on the page."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from nullsteer.kernels.dsp.geometry import SPEED_OF_SOUND, delay_to_degrees
from nullsteer.lab.timeline import Spectrogram

COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7a5195", "#8c6d31"]
TEXT_COLOUR = "#4a5361"
WIDTH_INCHES = 10
SPECTROGRAM_DB = 70
FREQUENCY_TICKS_KHZ = 0, 1, 2, 4, 8, 16, 32
WEIGHT_RANGE_DB = 50
MIN_NULL_WEIGHT_RATIO = 0.5  # of the other microphones to the dominant one: below it no null is 10 dB deep
MAX_SPEECH_HZ = 4000
PATTERN_DB = 30
PATTERN_POINTS = 181
PATTERN_ROWS = 512
MIN_DELAY_MS = 0.15
EPSILON = 1e-30


class DirectionAxis:
    """In degrees if `spacing` is known, and otherwise in milliseconds of delay."""

    def __init__(self, spacing: float | None, delays: NDArray) -> None:
        self.spacing = spacing
        self.label = "angle (°)" if spacing else "delay (ms)"
        self.limit = 90 if spacing else max(1400 * np.abs(np.nan_to_num(delays)).max(initial=0), MIN_DELAY_MS)

    def from_delay(self, delays: NDArray) -> NDArray:
        return delay_to_degrees(delays, self.spacing) if self.spacing else 1000 * delays

    def to_delay(self, values: NDArray) -> NDArray:
        return self.spacing * np.sin(np.radians(values)) / SPEED_OF_SOUND if self.spacing else values / 1000


def plot_spectrogram(spectrogram: Spectrogram, peak_power: float, seconds: float) -> Figure:
    figure, axes, unit = _create_time_axes(seconds, 1.9, "kHz")
    _, powers = spectrogram.powers.get_means()
    extent = 0, len(powers) * spectrogram.powers.step / unit, 0, len(spectrogram.frequencies)
    if len(powers):
        levels = 10 * np.log10(powers.T / (peak_power + EPSILON) + EPSILON)
        axes.imshow(levels, "magma", aspect="auto", origin="lower", extent=extent, vmin=-SPECTROGRAM_DB, vmax=0)
    edges_khz = [*spectrogram.frequencies / 1000, spectrogram.rate / 2000]
    ticks_khz = [*(tick for tick in FREQUENCY_TICKS_KHZ if tick < 0.7 * edges_khz[-1]), edges_khz[-1]]
    axes.set_yticks(np.interp(ticks_khz, edges_khz, range(len(edges_khz))), [f"{tick:.3g}" for tick in ticks_khz])
    return figure


def plot_directions(times: NDArray, delays: NDArray, activity: NDArray, axis: DirectionAxis, seconds: float) -> Figure:
    figure, axes, unit = _create_time_axes(seconds, 2.8, axis.label)
    for directions, active, colour in zip(axis.from_delay(delays).T, activity.T, COLOURS, strict=False):
        axes.plot(times / unit, directions, color=colour, linewidth=1, alpha=0.4)
        axes.plot(times / unit, np.where(active > 0, directions, np.nan), color=colour, linewidth=2.2)
    axes.set_ylim(-1.03 * axis.limit, 1.03 * axis.limit)
    axes.grid(axis="y", alpha=0.25)
    return figure


def plot_activity(times: NDArray, activity: NDArray, seconds: float) -> Figure:
    talker_count = activity.shape[1]
    figure, axes, unit = _create_time_axes(seconds, 0.6 + 0.4 * talker_count, "talker")
    for number, (height, colour) in enumerate(zip(0.4 * activity.T, COLOURS, strict=False), 1):
        axes.fill_between(times / unit, number - height, number + height, step="mid", color=colour, lw=0)
    axes.set(yticks=range(1, talker_count + 1), ylim=(talker_count + 0.6, 0.4))
    return figure


def compute_array_response(frequencies: NDArray, filters: NDArray, delays: NDArray) -> NDArray:
    """Return the (bins, delays) gain of (mics, bins) `filters` for plane waves with `delays` between neighbours."""
    advances = np.arange(len(filters))[:, None] * delays
    return np.abs(np.vecmat(filters.T.conj(), np.exp(2j * np.pi * frequencies[:, None, None] * advances)))


def is_directional(frequencies: NDArray, filters: NDArray) -> bool:
    """Return whether one output's `filters`, (mics, bins), have a gain that depends much on the direction."""
    weights = np.abs(filters[:, frequencies <= MAX_SPEECH_HZ])
    return bool(np.median(weights.sum(axis=0) / (weights.max(axis=0) + EPSILON)) > 1 + MIN_NULL_WEIGHT_RATIO)


def plot_directivity(frequencies: NDArray, demixing: NDArray, axis: DirectionAxis) -> Figure:
    """Plot each output's beam pattern or, if one microphone dominates, each microphone's weight."""
    rows = slice(None, None, len(frequencies) // PATTERN_ROWS + 1)
    frequencies, demixing = frequencies[rows], np.nan_to_num(demixing[..., rows], posinf=0, neginf=0)
    column_count = len(demixing) if len(demixing) <= 3 else 2
    row_count = -(-len(demixing) // column_count)
    figure = Figure((WIDTH_INCHES, 3.2 * row_count), layout="constrained")
    for k, filters in enumerate(demixing):
        axes = figure.add_subplot(row_count, column_count, k + 1)
        axes.set_title(f"Talker {k + 1}", color=COLOURS[k], fontweight="bold", fontsize=10, loc="left")
        if is_directional(frequencies, filters):
            _draw_beam_pattern(axes, frequencies, filters, axis)
        else:
            _draw_microphone_weights(axes, frequencies, filters)
    return figure


def _draw_beam_pattern(axes: Axes, frequencies: NDArray, filters: NDArray, axis: DirectionAxis) -> None:
    directions = np.linspace(-axis.limit, axis.limit, PATTERN_POINTS)
    gains = compute_array_response(frequencies, filters, axis.to_delay(directions))
    levels = 20 * np.log10(gains / (gains.max(axis=1, keepdims=True) + EPSILON) + EPSILON)
    mesh = axes.pcolormesh(directions, frequencies / 1000, levels, vmin=-PATTERN_DB, vmax=0)
    _style_axes(axes, axis.label, "kHz")
    _style_axes(axes.figure.colorbar(mesh, ax=axes, aspect=25, pad=0.02).ax, "", "dB")


def _draw_microphone_weights(axes: Axes, frequencies: NDArray, filters: NDArray) -> None:
    levels = 20 * np.log10(np.abs(filters) + EPSILON).clip(-WEIGHT_RANGE_DB / 20)
    for index, level in enumerate(levels):
        label = f"microphone {index + 1}" + ": unused" * bool(level.max() <= -WEIGHT_RANGE_DB)
        axes.plot(frequencies / 1000, level, color=COLOURS[index % len(COLOURS)], linewidth=1, label=label)
    axes.legend(fontsize=8, loc="best", ncols=1 + len(levels) // 4)
    axes.set(xlim=(0, frequencies[-1] / 1000), ylim=(-WEIGHT_RANGE_DB - 2, 10))
    axes.grid(axis="y", alpha=0.25)
    _style_axes(axes, "kHz", "weight (dB)")


def _create_time_axes(seconds: float, height: float, label: str) -> tuple[Figure, Axes, float]:
    """Return a figure `height` inches tall, its axes, and the seconds per unit of its time axis."""
    unit, name = (60, "minutes") if seconds > 300 else (1, "seconds")
    figure = Figure((WIDTH_INCHES, height))
    axes = figure.subplots(gridspec_kw={"left": 0.08, "right": 0.98, "bottom": 0.5 / height, "top": 1 - 0.1 / height})
    axes.set_xlim(0, seconds / unit or 1)
    _style_axes(axes, name, label)
    return figure, axes, unit


def _style_axes(axes: Axes, x_label: str, y_label: str) -> None:
    axes.set_xlabel(x_label, color=TEXT_COLOUR, fontsize=9)
    axes.set_ylabel(y_label, color=TEXT_COLOUR, fontsize=9)
    axes.tick_params(color="#c9ced6", labelcolor=TEXT_COLOUR, labelsize=9)
    axes.spines[:].set_color("#c9ced6")
