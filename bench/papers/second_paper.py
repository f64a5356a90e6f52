"""Kawamoto, Matsuoka and Ohnishi: Example 1, and Examples 2 and 3 in a simulated room."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.signal import lfilter

from bench.common.tables import print_table
from bench.papers.figures import RATE, create_figure, save_figure
from nullsteer import separate
from nullsteer.api.drivers import create_driver
from nullsteer.config.loading import load_settings
from nullsteer.config.settings import Settings
from nullsteer.lab.gains import SETTLED_SECONDS, Gains, gains
from nullsteer.lab.plots import COLOURS, TEXT_COLOUR
from nullsteer.lab.scene import Array, Room, Scene, Talker
from nullsteer.lab.simulate import simulate

CHANNEL = np.array(  # Ā(z): (microphones, sources, taps)
    [
        [[0, 1, 0.4, 0], [0.4, 0.4, 0, 0], [0, 0, 0.25, 0]],
        [[0.4, 0.3, 0, 0], [1, 0.4, 1, 0], [0.4, 0.4, 0, 0]],
        [[0, 0, 0, 0.25], [0, 0, 0.5, 0], [0, 1, 0.5, 0]],
    ]
)
SECONDS = 60
SCORED_SECONDS = 10  # at the end
SHOWN_SECONDS = 4  # at the end
SET_COUNT = 5  # of three voices
LAGS = np.arange(-8, 16)
ROOM = Scene([Talker(angle=-40), Talker(angle=40)], Room(rt60=0.3), Array(spacing=0.4, xy=60), RATE, SECONDS, noise=-25)


def reproduce_results(voices: list[NDArray], music: NDArray, output_directory: Path) -> None:
    _plot_example_1([*voices[-2:], music], output_directory)
    _score_three_voices(voices)
    _plot_rooms({"Two voices": voices[-2:], "Music and a voice": [music, voices[-1]]}, output_directory)


def _load_methods(frame_size: int, hop: int, alpha: float) -> dict[str, Settings]:
    as_in_the_paper = {
        "frame_ms": 1000 * frame_size / RATE,
        "hop_ms": 1000 * hop / RATE,
        "decorrelation": {
            "step": alpha,
            "memory": 0.9,
            "pooling_hz": 0,
            "least_power": 0,
            "start": 0,
            "as_printed": True,
        },
        "ordering.enabled": False,
        "crosstalk.enabled": False,
    }
    return {
        "paper's settings": load_settings("decorrelation", overrides=as_in_the_paper),
        "decorrelation preset": load_settings("decorrelation"),
        "tracker": load_settings("live"),
    }


def _apply_channel(sources: list[NDArray], seconds: int) -> NDArray:
    """(samples, sources, microphones)"""
    repeated = [np.resize(source, seconds * RATE) for source in sources]
    return np.float32([[*map(lfilter, row, [1] * len(row), repeated, strict=True)] for row in CHANNEL]).T


def _compute_final_gains(images: NDArray, mixture: NDArray, outputs: NDArray) -> Gains:
    end = slice(-(SETTLED_SECONDS + SCORED_SECONDS) * RATE, None)
    return gains(images[end], mixture[end], outputs[end], RATE)


def _plot_example_1(sources: list[NDArray], output_directory: Path) -> None:
    """Figure 2: the responses C = B⁻¹·A from each source to each output. They should be the diagonal of A."""
    images, figure, rows = _apply_channel(sources, SECONDS), create_figure(5), {}
    mixture, panels = np.ascontiguousarray(images.sum(axis=1)), figure.subplots(3, 3, sharex=True, sharey=True)
    expected = np.zeros((3, 3, len(LAGS)))
    expected[..., np.isin(LAGS, range(CHANNEL.shape[2]))] = CHANNEL * np.eye(3)[:, :, None]
    for (name, settings), colour in zip(_load_methods(32, 16, 0.001).items(), COLOURS, strict=False):
        driver = create_driver(settings, RATE, 3)
        result = _compute_final_gains(
            images, mixture, np.vstack([chunk.talkers for chunk in driver.process_blocks([mixture])])
        )
        frequencies, w = driver.demixing_response
        c = np.fft.irfft(np.einsum("kmf,msf->ksf", w, np.fft.rfft(CHANNEL, 2 * len(frequencies) - 2)))[..., LAGS]
        rows[name] = [result.sir, result.sdr, 10 * np.log10(np.sum((c - expected) ** 2) / np.sum(expected**2))]
        for index, axes in np.ndenumerate(panels):
            axes.plot(LAGS, c[index], color=colour, linewidth=1, label=name)
    for (output, source), axes in np.ndenumerate(panels):
        axes.plot(LAGS, expected[output, source], ".", color=TEXT_COLOUR, markersize=4, label="ideal")
        axes.set_title(f"source {source + 1} to output {output + 1}", fontsize=10)
    panels[-1, 1].set_xlabel("samples")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    print_table(["Example 1", "SIR gain", "SDR gain", "Error of the responses"], rows.items())
    save_figure(figure, output_directory / "papers-example-1.png")


def _score_three_voices(voices: list[NDArray]) -> None:
    sirs = []
    for first in range(SET_COUNT):
        images = _apply_channel([voices[(first + k) % len(voices)] for k in range(3)], SECONDS // 3)
        mixture = images.sum(axis=1)
        sirs.append(_compute_final_gains(images, mixture, separate(mixture, RATE, "decorrelation")).sir)
    headers = [f"Example 1, {SET_COUNT} sets of three voices", "Mean SIR gain", "Lowest"]
    print_table(headers, {"decorrelation preset": [np.mean(sirs), min(sirs)]}.items())


def _plot_rooms(examples: dict[str, list[NDArray]], output_directory: Path) -> None:
    """Figures 4 and 5, for the first source."""
    methods, figure, shown = _load_methods(512, 128, 0.01), create_figure(5), slice(-SHOWN_SECONDS * RATE, None)
    rows: dict[str, list[float]] = {name: [] for name in methods}
    columns = figure.subplots(2 + len(methods), len(examples), sharex=True, sharey="col").T
    for (title, sources), column in zip(examples.items(), columns, strict=True):
        mixture, images = simulate(ROOM, sources)
        waves = {"source 1 alone": images[:, 0, 0], "microphone 1": mixture[:, 0]}
        for name, settings in methods.items():
            outputs = separate(mixture, RATE, settings)
            result = _compute_final_gains(images, mixture, outputs)
            rows[name] += [result.sir, result.sdr]
            waves[name] = outputs[:, 0]
        for axes, (name, wave), colour in zip(
            column, waves.items(), [TEXT_COLOUR, TEXT_COLOUR, *COLOURS], strict=False
        ):
            axes.plot(np.arange(len(wave))[shown] / RATE, wave[shown], color=colour, linewidth=0.4)
            axes.text(0.01, 0.95, name, transform=axes.transAxes, va="top", fontsize=9)
            axes.set_yticks([])
        column[0].set_title(title)
        column[-1].set_xlabel("seconds")
    print_table(["Room", *(f"{title}: {ratio} gain" for title in examples for ratio in ("SIR", "SDR"))], rows.items())
    save_figure(figure, output_directory / "papers-rooms.png")
