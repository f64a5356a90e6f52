"""Every preset's cost, one axis at a time: way in, channels, rate, block size and length. Then the lab's commands."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
from numpy.typing import NDArray

from bench.common.costs import Cost, measure_command, measure_cpu_seconds, measure_file_run, measure_pipe_run, write_wav
from bench.common.running import PRESETS, STREAM_PRESETS, process_stream
from bench.common.scenes import RATE, create_seated_scene, simulate_scene
from bench.common.speech import VoicePaths, create_parser
from bench.common.tables import Row, print_table
from nullsteer import Separator, separate
from nullsteer.config.loading import load_settings
from nullsteer.graph.channels import get_max_microphones

SECONDS, LAB_SECONDS = 5, 60
CHANNEL_COUNTS = 2, 3, 4, 8
RATES = 8000, 16_000, 44_100, 48_000, 96_000
BLOCK_SIZES = 1, 16, 256, 4096
LONG_RATE, LOOP_SECONDS = 48_000, 60  # a long file is one minute, over and over
LOAD_TITLE = "ms of CPU per second of audio"
UNSUPPORTED = "–"

Column = Callable[[str], float | str]  # from a preset to its cell


def measure_api_load(mixture: NDArray, rate: int, preset: str) -> float | str:
    if mixture.shape[1] > get_max_microphones(load_settings(preset)):
        return UNSUPPORTED
    separate(mixture, rate, preset)  # loads the kernels
    return 1000 * measure_cpu_seconds(separate, mixture, rate, preset) * rate / len(mixture)


def measure_block_load(mixture: NDArray, block_size: int, preset: str) -> float | str:
    if preset not in STREAM_PRESETS:
        return UNSUPPORTED
    return (
        1000
        * measure_cpu_seconds(process_stream, Separator(RATE, 2, preset), mixture, block_size)
        * RATE
        / len(mixture)
    )


def _format_cost(cost: Cost) -> str:
    return f"{cost.cpu_seconds:.1f} s, {cost.peak_mb:.0f} MB"


def create_command_columns(wav_path: Path) -> dict[str, Column]:
    return {
        "File": lambda preset: _format_cost(measure_file_run(wav_path, preset)),
        "Pipe": lambda preset: (
            _format_cost(measure_pipe_run(wav_path, preset)) if preset in STREAM_PRESETS else UNSUPPORTED
        ),
    }


def print_axis(presets: list[str], title: str, columns: Mapping[str, Column]) -> None:
    print_table([title, *columns], ((f"`{name}`", [cell(name) for cell in columns.values()]) for name in presets))


def print_api_axes(presets: list[str], voice_paths: VoicePaths) -> None:
    def create_column(rate: int = RATE, channels: int = 2) -> Column:
        return partial(
            measure_api_load, simulate_scene(create_seated_scene(SECONDS, rate, channels), voice_paths).mixture, rate
        )

    print_axis(presets, LOAD_TITLE, {f"{count} channels": create_column(channels=count) for count in CHANNEL_COUNTS})
    print_axis(presets, LOAD_TITLE, {f"{rate / 1000:g} kHz": create_column(rate) for rate in RATES})


def benchmark_lab(directory: Path) -> Iterator[Row]:
    scene, room = directory / "scene.yaml", directory / "room"
    scene.write_bytes(msgspec.yaml.encode(msgspec.to_builtins(create_seated_scene(LAB_SECONDS), enc_hook=float)))
    mixture = room / "mixture.wav"
    yield "`simulate`", [_format_cost(measure_command("simulate", scene, "-o", room))]
    yield "`separate`", [_format_cost(measure_file_run(mixture, "offline"))]
    yield (
        "`separate --report`",
        [_format_cost(measure_file_run(mixture, "offline", "--report", directory / "report.html"))],
    )
    references = [f"--reference={path}" for path in sorted(room.glob("talker-*.wav"))]
    yield (
        "`evaluate`",
        [_format_cost(measure_command("evaluate", room / "talkers.wav", *references, "--mixture", mixture))],
    )


def main() -> None:
    parser = create_parser("wide", __doc__)
    parser.add_argument("--presets", nargs="+", choices=PRESETS, default=PRESETS)
    parser.add_argument(
        "--hours",
        nargs="+",
        type=float,
        default=[],
        help="also files this long at 48 kHz; an hour takes 1.4 GB of TMPDIR",
    )
    arguments = parser.parse_args()
    presets, voice_paths = arguments.presets, arguments.speech
    print(f"Unless a table says otherwise: the API, on {SECONDS} s of two channels at {RATE / 1000:g} kHz.")
    print(f"{UNSUPPORTED} marks what a preset does not take.\n")
    print_api_axes(presets, voice_paths)

    mixture = simulate_scene(create_seated_scene(SECONDS), voice_paths).mixture
    blocks = {f"Blocks of {block_size}": block_size for block_size in BLOCK_SIZES} | {"Whole file": len(mixture)}
    print_axis(
        presets,
        LOAD_TITLE,
        {name: partial(measure_block_load, mixture, block_size) for name, block_size in blocks.items()},
    )
    with TemporaryDirectory() as name:
        directory = Path(name)
        print_axis(
            presets, "Command line: CPU, peak memory", create_command_columns(write_wav(directory, mixture, RATE))
        )
        print_table([f"The lab, on {LAB_SECONDS} s", "CPU, peak memory"], benchmark_lab(directory))
        for hours in arguments.hours:
            loop = simulate_scene(create_seated_scene(LOOP_SECONDS, LONG_RATE), voice_paths).mixture
            wav_path = write_wav(directory, loop, LONG_RATE, max(round(3600 * hours / LOOP_SECONDS), 1))
            print_axis(presets, f"{hours:g} h at 48 kHz: CPU, peak memory", create_command_columns(wav_path))


if __name__ == "__main__":
    main()
