"""Mukai, Sawada, Araki and Makino: sections 4.2 to 4.5 and figure 7."""

from itertools import permutations
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from bench.common.tables import print_table
from bench.papers.figures import RATE, create_figure, save_figure
from bench.papers.straight import Energies, measure_energies
from nullsteer import Separator
from nullsteer.config.loading import load_settings
from nullsteer.config.settings import Settings
from nullsteer.lab import plots
from nullsteer.lab.scene import Array, Room, Scene, Talker
from nullsteer.lab.simulate import simulate

SPACING_METRES, RT60, SECONDS = 0.04, 0.13, 20
A, B, C, D = -30, -60, 60, 20  # the paper's four positions, in degrees; its text does not give their values
MOVE_SECONDS = 10
TARGETS = Talker(angle=A), Talker(path=[(MOVE_SECONDS, A), (MOVE_SECONDS + abs(B - A) / 30, B)])
JAMMERS = Talker(angle=C), Talker(path=[(MOVE_SECONDS, C), (MOVE_SECONDS + abs(D - C) / 40, D)])
MOVEMENTS = {"nobody moves": (0, 0), "the target moves": (1, 0), "the jammer moves": (0, 1)}
SETTLED = slice(MOVE_SECONDS, None)
MOVING = slice(MOVE_SECONDS + 1, MOVE_SECONDS + 3)
METHODS = {"blockwise": "blockwise", "online": "online-ica", "tracker": "live"}
BLOCKS_MS = 500, 1000, 2000
STEPS = 0.002, 0.005, 0.015, 0.05  # the candidates for μ
TUNING_STRIDE = 7  # μ is tuned on every seventh pair
PATTERN_HZ = 300, 3400  # the band in which the null is searched

Pairs = list[tuple[NDArray, NDArray]]


def reproduce_results(voices: list[NDArray], output_directory: Path) -> None:
    targets, jammers = (
        [[_simulate_image(talker, voice) for voice in voices] for talker in role] for role in (TARGETS, JAMMERS)
    )
    pairs = {
        movement: [(targets[target][i], jammers[jammer][j]) for i, j in permutations(range(len(voices)), 2)]
        for movement, (target, jammer) in MOVEMENTS.items()
    }
    results = {
        method: {movement: _measure_pairs(_load_method(method), pairs[movement]) for movement in MOVEMENTS}
        for method in METHODS
    }
    _plot_block_sizes(pairs["nobody moves"], results["tracker"]["nobody moves"], output_directory)
    _plot_movements(results, output_directory)
    _plot_directivity(sum(pairs["nobody moves"][0]), output_directory)


def _simulate_image(talker: Talker, voice: NDArray) -> NDArray:
    """Without hiss, which (11) would count as interference."""
    image = simulate(Scene([talker], Room(rt60=RT60), Array(SPACING_METRES), RATE, SECONDS, hiss=None), [voice]).mixture
    return image / image.std()


def _load_method(method: str, overrides: dict[str, float] | None = None) -> Settings:
    return load_settings(METHODS[method], overrides={"spacing": SPACING_METRES, **(overrides or {})})


def _measure_pairs(settings: Settings, pairs: Pairs) -> Energies:
    return Energies(*np.stack([measure_energies(settings, *pair) for pair in pairs], axis=1))


def _plot_block_sizes(pairs: Pairs, tracker: Energies, output_directory: Path) -> None:
    """Figure 5: seated talkers, no crosstalk filter, and the best μ for each block size."""

    def measure_sirs(method: str, block_ms: int, step: float, subset: Pairs) -> NDArray:
        overrides = {"blockwise.block_ms": block_ms, "blockwise.step": step, "crosstalk.enabled": False}
        return _measure_pairs(_load_method(method, overrides), subset).compute_sir(False, SETTLED)

    rows = {}
    for method, block_ms in [("online", 0), *(("blockwise", size) for size in BLOCKS_MS)]:
        step = STEPS[np.argmax([measure_sirs(method, block_ms, step, pairs[::TUNING_STRIDE]).mean() for step in STEPS])]
        name = f"{block_ms / 1000:g} s blocks" if block_ms else method
        rows[f"{name}, μ = {step}"] = measure_sirs(method, block_ms, step, pairs)
    rows["tracker"] = tracker.compute_sir(False, SETTLED)
    summary = {name: [row.mean(), row.std()] for name, row in rows.items()}
    print_table(["Seated, linear stage", "SIR", "Standard deviation"], summary.items())

    figure = create_figure(2.8)
    axes = figure.subplots()
    axes.errorbar([*summary], *np.transpose([*summary.values()]), fmt="o", capsize=5, color=plots.COLOURS[0])
    _label_axes(axes, "Seated talkers, without the crosstalk filter: mean and standard deviation", "")
    save_figure(figure, output_directory / "papers-block-size.png")


def _plot_movements(results: dict[str, dict[str, Energies]], output_directory: Path) -> None:
    """Figures 6, 8 and 9."""
    figure, rows = create_figure(3.6), {}
    panels = dict(zip(MOVEMENTS, figure.subplots(1, len(MOVEMENTS), sharey=True), strict=True))
    for (method, by_movement), colour in zip(results.items(), plots.COLOURS, strict=False):
        for filtered in False, True:
            name = method + " + filter" * filtered
            seated, *moving = (energies.compute_sir(filtered, MOVING).mean() for energies in by_movement.values())
            rows[name] = [
                by_movement["nobody moves"].compute_sir(filtered, SETTLED).mean(),
                *np.subtract(moving, seated),
            ]
            for movement, energies in by_movement.items():
                curve = [energies.compute_sir(filtered, slice(second, second + 1)).mean() for second in range(SECONDS)]
                panels[movement].plot(np.arange(SECONDS) + 0.5, curve, "-" if filtered else ":", c=colour, label=name)
    for movement, axes in panels.items():
        axes.axvline(MOVE_SECONDS, color=plots.TEXT_COLOUR, linewidth=0.5)
        _label_axes(axes, movement.capitalize(), "seconds")
        axes.label_outer()
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=len(rows), frameon=False)
    print_table(["Method", "SIR, seated", "Change: the target moves", "Change: the jammer moves"], rows.items())
    save_figure(figure, output_directory / "papers-movement.png")


def _plot_directivity(mixture: NDArray, output_directory: Path) -> None:
    """Figure 7: the first output's gain towards each angle."""
    figure, angles, rows = create_figure(3.2), np.arange(-90, 91), {}
    delays = plots.DirectionAxis(SPACING_METRES, angles).to_delay(angles)
    for method, axes in zip(METHODS, figure.subplots(1, len(METHODS), sharey=True), strict=True):
        separator = Separator(RATE, 2, _load_method(method))
        separator.process(mixture)
        frequencies = np.fft.rfftfreq(separator.pipeline.timing.frame, 1 / RATE)
        gains = plots.compute_array_response(frequencies, separator.pipeline.demixing[0, :, : len(frequencies)], delays)
        levels = 20 * np.log10(gains + plots.EPSILON)
        pattern = np.median(levels[slice(*np.searchsorted(frequencies, PATTERN_HZ))], axis=0)
        rows[method] = [angles[pattern.argmin()], *np.interp([A, B, C, D], angles, pattern)]
        mesh = axes.pcolormesh(angles, frequencies / 1000, levels, vmin=-25, vmax=5)
        axes.set(title=method, ylabel="kHz", xticks=[A, C], xticklabels=[f"target\n{A}°", f"jammer\n{C}°"])
        axes.label_outer()
    figure.colorbar(mesh, ax=figure.axes, label="dB", pad=0.02)
    print_table(["Pattern", "Null (°)", *(f"dB at {angle}°" for angle in (A, B, C, D))], rows.items())
    save_figure(figure, output_directory / "papers-directivity.png")


def _label_axes(axes: Axes, title: str, x_label: str) -> None:
    axes.set(title=title, xlabel=x_label, ylabel="SIR gain (dB)")
    axes.grid(axis="y", alpha=0.25)
