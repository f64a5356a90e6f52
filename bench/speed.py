"""The speed targets: CPU time on one core, beside the peers in the same run."""

import operator
import os
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from bench.common import peers
from bench.common.costs import measure_command, measure_cpu_seconds, measure_file_run, measure_pipe_run, write_wav
from bench.common.running import BLOCK_SIZE, process_stream
from bench.common.scenes import RATE, create_conversations, create_seated_scene, simulate_scene
from bench.common.speech import VoicePaths, create_parser
from bench.common.tables import Row, print_table
from nullsteer import Separator, separate
from nullsteer.config.loading import load_settings
from nullsteer.kernels.papers.ica import update_ica
from nullsteer.live.profiling import profile_engine

DEVICE_RATE, DEVICE_BLOCK_SIZE, CALLBACK_SECONDS = 48_000, 128, 20
LEAD_SECONDS, QUIET_SECONDS = 2, 60  # speech first, so that there is state to decay
ARRAY_SECONDS, LONG_SECONDS = 20, 600
FINAL_FADE_GAIN = 1e-46  # through the denormal numbers, to zero
REPEAT_COUNT = 3
BOUNDS = {"at least": operator.ge, "at most": operator.le}
OPTIONAL_PEERS = "oobss", "ssspy"


def create_row(label: str, basis: str, value: float, bound: str, target: float, unit: str) -> Row:
    met = "yes" if BOUNDS[bound](value, target) else "**no**"
    return label, [basis, f"{value:.3g}{unit}", f"{bound} {target:.3g}{unit}", met]


def create_ratio_row(label: str, cost: float, baseline: float, bound: str, target: float) -> Row:
    return create_row(label, f"{cost:.3g} s / {baseline:.3g} s", cost / baseline, bound, target, "×")


def measure_minimum(measure: Callable[..., float], *arguments: object) -> float:
    """The least disturbed of a few runs, which also leaves out one that compiled."""
    return min(measure(*arguments) for _ in range(REPEAT_COUNT))


def measure_offline(mixture: NDArray, rate: int = RATE) -> float:
    return measure_minimum(measure_cpu_seconds, partial(separate, mixture, rate, talkers=2))


def measure_stream(mixture: NDArray, preset: str = "live", rate: int = RATE) -> float:
    """Blocks last equally long at every rate."""
    new_separator = partial(Separator, rate, mixture.shape[1], preset, talkers=2)
    return measure_minimum(
        lambda: measure_cpu_seconds(process_stream, new_separator(), mixture, BLOCK_SIZE * rate // RATE)
    )


def benchmark_ica(mixture: NDArray) -> Row:
    """Both learn from the same spectra: the first block of the `blockwise` preset."""
    separator = Separator(RATE, 2, "blockwise")
    timing, state = separator.pipeline.timing, separator.pipeline.estimator.estimator.state
    separator.process(mixture[: timing.period])
    spectra = timing.trim_padding(state.spectra)[1].transpose(1, 2, 0).astype(complex, order="C")
    peer_seconds = measure_minimum(
        measure_cpu_seconds, peers.run_natural_gradient_ica, spectra / spectra.std(), state.iterations
    )
    label = f"ssspy's natural-gradient FDICA / the ICA kernel, one block, {state.iterations} iterations"
    return create_ratio_row(
        label, peer_seconds, measure_minimum(measure_cpu_seconds, update_ica, state), "at least", 15
    )


def benchmark_throughput(mixture: NDArray, device_mixture: NDArray) -> Iterator[Row]:
    auxiva = measure_cpu_seconds(peers.OFFLINE_PEERS["AuxIVA"], mixture)
    yield create_ratio_row(
        "pyroomacoustics' AuxIVA / `offline`, two who never pause",
        auxiva,
        offline := measure_offline(mixture),
        "at least",
        5,
    )
    yield create_ratio_row(
        "`offline` at 48 kHz / at 16 kHz", measure_offline(device_mixture, DEVICE_RATE), offline, "at most", 1.6
    )
    live, pi = measure_stream(mixture), measure_stream(mixture, "pi")
    if find_spec("oobss"):
        online = measure_cpu_seconds(peers.run_online_auxiva, mixture)
        yield create_ratio_row(f"oobss' online AuxIVA / `live` in blocks of {BLOCK_SIZE}", online, live, "at least", 8)
        yield create_ratio_row("the same / `pi`", online, pi, "at least", 16)
    if find_spec("ssspy"):
        yield benchmark_ica(mixture)
    yield create_ratio_row(
        "`live` at 48 kHz / at 16 kHz", measure_stream(device_mixture, rate=DEVICE_RATE), live, "at most", 2
    )
    yield create_ratio_row("`pi` / `live`", pi, live, "at most", 0.5)
    yield create_ratio_row(
        "real time / `blockwise`", len(mixture) / RATE, measure_stream(mixture, "blockwise"), "at least", 20
    )


def benchmark_dereverberation(mixture: NDArray) -> Iterator[Row]:
    for preset in "offline", "live":
        dry, wet = (partial(separate, mixture, RATE, preset, settings={"dereverb": value}) for value in (True, False))
        costs = (measure_minimum(measure_cpu_seconds, run) for run in (dry, wet))
        yield create_ratio_row(f"`{preset}` with `--dereverb` / without", *costs, bound="at most", target=1.25)


def benchmark_interview(speech: VoicePaths) -> Row:
    mixture = simulate_scene(create_conversations(0)["interview"], speech).mixture
    auxiva = measure_cpu_seconds(peers.OFFLINE_PEERS["AuxIVA"], mixture)
    return create_ratio_row(
        "pyroomacoustics' AuxIVA / `offline`, an interview", auxiva, measure_offline(mixture), "at least", 10
    )


def benchmark_arrays(speech: VoicePaths) -> Iterator[Row]:
    """Two talkers who speak at once, on rings of microphones."""
    scene = replace(create_conversations(0)["two at once on a ring of four"], seconds=ARRAY_SECONDS)
    two, four, eight = (
        simulate_scene(replace(scene, array=replace(scene.array, count=n)), speech).mixture for n in (2, 4, 8)
    )
    peer = measure_cpu_seconds(peers.run_fast_mnmf, four, 2)
    yield create_ratio_row(
        "pyroomacoustics' FastMNMF2 / `offline`, four microphones", peer, measure_offline(four), "at least", 20
    )
    yield create_ratio_row(
        "`live` on four microphones / on two", measure_stream(four), pair := measure_stream(two), "at most", 3
    )
    yield create_ratio_row("`live` on eight microphones / on two", measure_stream(eight), pair, "at most", 6)


def benchmark_callback(seconds: float) -> Row:
    times = profile_engine(load_settings("live"), DEVICE_RATE, DEVICE_BLOCK_SIZE, seconds).callback
    label = f"callback / its period, 48 kHz, {DEVICE_BLOCK_SIZE} frames, 99.9th percentile"
    basis = f"{times.p999_ms:.3g} ms / {times.deadline_ms:.3g} ms"
    return create_row(label, basis, 100 * times.p999_ms / times.deadline_ms, "at most", 15, "%")


def benchmark_silence(mixture: NDArray) -> Iterator[Row]:
    prefix, remainder = np.split(mixture[: (LEAD_SECONDS + QUIET_SECONDS) * RATE], [LEAD_SECONDS * RATE])
    envelopes = {"digital silence": 0, "fading input": np.geomspace(1, FINAL_FADE_GAIN, len(remainder))[:, None]}
    for preset, cost in {"live": measure_stream, "offline": measure_offline}.items():
        speech = cost(np.vstack([prefix, remainder]))
        for name, envelope in envelopes.items():
            quiet = cost(np.vstack([prefix, envelope * remainder], dtype=np.float32))
            yield create_ratio_row(f"{name} / speech, `{preset}`", quiet, speech, "at most", 1)


def benchmark_process(device_mixture: NDArray, directory: Path, cold: bool) -> Iterator[Row]:
    yield create_row(
        "`--help`", "wall time", measure_minimum(lambda: measure_command("--help").wall_seconds), "at most", 0.2, " s"
    )
    wav_path = write_wav(directory, device_mixture[: DEVICE_RATE // 10], DEVICE_RATE)
    start = measure_minimum(lambda: measure_pipe_run(wav_path, "live").wall_seconds)
    yield create_row("warm start, `live`", "wall time to the exit, for 0.1 s through a pipe", start, "at most", 1, " s")
    peak_mb = measure_pipe_run(write_wav(directory, device_mixture, DEVICE_RATE), "live").peak_mb
    yield create_row("resident memory, `live`", "peak, for 48 kHz through a pipe", peak_mb, "at most", 200, " MB")
    for preset in ("offline", "live") if cold else ():
        wav_path = write_wav(directory, device_mixture[: 5 * DEVICE_RATE], DEVICE_RATE)
        cost = measure_file_run(wav_path, preset, env=os.environ | {"NULLSTEER_CACHE": str(directory / preset)})
        yield create_row(
            f"cold compile, `{preset}`", "wall time for a file of 5 s", cost.wall_seconds, "at most", 15, " s"
        )


def benchmark_two_cores(device_mixture: NDArray, directory: Path) -> Row:
    wav_path = write_wav(directory, device_mixture, DEVICE_RATE, -(-LONG_SECONDS * DEVICE_RATE // len(device_mixture)))
    cores = sorted(os.sched_getaffinity(0))
    one, two = (
        measure_file_run(wav_path, "offline", preexec_fn=partial(os.sched_setaffinity, 0, cores[:count])).wall_seconds
        for count in (1, 2)
    )
    return create_ratio_row(
        f"wall time on one core / on two, {LONG_SECONDS // 60} minutes at 48 kHz", one, two, "at least", 1.7
    )


def generate_rows(speech: VoicePaths, mixture: NDArray, device_mixture: NDArray, cold: bool) -> Iterator[Row]:
    yield benchmark_interview(speech)
    yield from benchmark_throughput(mixture, device_mixture)
    yield from benchmark_dereverberation(mixture)
    yield from benchmark_arrays(speech)
    yield benchmark_callback(min(len(mixture) / RATE, CALLBACK_SECONDS))
    yield from benchmark_silence(mixture)
    with TemporaryDirectory() as directory:
        yield from benchmark_process(device_mixture, Path(directory), cold)
        yield benchmark_two_cores(device_mixture, Path(directory))


def main() -> None:
    parser = create_parser("speed", __doc__)
    parser.add_argument("--seconds", type=int, default=120, help="of speech (default: %(default)s)")
    parser.add_argument("--cold", action="store_true", help="also compile `offline` and `live` into an empty cache")
    arguments = parser.parse_args()
    if arguments.seconds <= LEAD_SECONDS:
        parser.error(f"--seconds must be more than {LEAD_SECONDS}")
    mixtures = [
        simulate_scene(create_seated_scene(arguments.seconds, rate), arguments.speech).mixture
        for rate in (RATE, DEVICE_RATE)
    ]
    print_table(
        ["What", "Measured", "Result", "Target", "Met"], generate_rows(arguments.speech, *mixtures, arguments.cold)
    )
    print(f"On {arguments.seconds} s of speech. The two AuxIVAs and cold compiles run once; times of the rest are the")
    print(f"least of {REPEAT_COUNT} runs.")
    for peer in OPTIONAL_PEERS:
        if not find_spec(peer):
            print(f"{peer} is not installed, so its row is left out.")


if __name__ == "__main__":
    main()
