"""What each heuristic earns: the SDR that is lost when it is disabled, on short scenes of the fault that it is for.

A heuristic is disabled by a setting, or by another value of a constant. Kernels compile their constants in, so each
such run takes a copy of the package in which that line is changed, and a process of its own.
"""

import multiprocessing
import re
import shutil
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
from numpy.typing import NDArray

import nullsteer
lazy from bench.common.scenes import RATE
lazy from bench.common.speech import create_parser
lazy from bench.common.tables import Row, print_table
lazy from bench.fault_scenes import SceneBuilder

ROOT = Path(__file__).parents[1]
PACKAGES = {"engine": "nullsteer", "kernels": "nullsteer/kernels", "configs": "nullsteer/configs"}


class Ablation(NamedTuple):
    preset: str
    key: str  # a setting, or `path:CONSTANT` with the module's path in the repository
    value: Any  # that disables the heuristic; for a constant, its source text or a number
    scenes: str  # names in fault_scenes.py, separated by commas


ABLATIONS = {
    "burst removal": Ablation("live", "kernels/input/corruption:MIN_ROUGHNESS", 1e9, "bursts"),
    "dead channels": Ablation("live", "kernels/input/validity:DEAD_POWER_RATIO", 0.0, "dead microphone"),
    "copied channels": Ablation("live", "kernels/input/validity:COPY_POWER_RATIO", 0.0, "copied microphone"),
    "isolated tracks": Ablation("live", "kernels/input/validity:ISOLATED_POWER_RATIO", 0.0, "isolated tracks"),
    "hum removal": Ablation("live", "kernels/input/hum:MIN_STEADINESS", 1.0, "hum"),
    "hum: drift": Ablation("live", "kernels/input/hum:DRIFT_GAIN", 0.0, "hum"),
    "hum: error limit": Ablation("live", "kernels/input/hum:MAX_ERROR_RATIO", 1e9, "hum"),
    "initial DC offset": Ablation("live", "kernels/input/hum:MIN_SOUND_HZ", 0.0, "dc offset"),
    "calibration": Ablation("live", "kernels/input/calibration:CLOSE_CORRELATION", 2.0, "reversed microphone"),
    "gain mismatch": Ablation("live", "kernels/input/calibration:MIN_MISMATCH_RATIO", 1e9, "weak microphone"),
    "gain steps": Ablation("live", "kernels/input/gain_steps:MIN_STEP_DB", 1e9, "gain step"),
    "gain steps: ripple": Ablation("offline", "kernels/input/gain_steps:MIN_RIPPLE_CORRELATION", -1e9, "cardioids"),
    "gain steps: limit": Ablation("live", "kernels/input/gain_steps:MAX_STEP_DB", 1e9, "loose plug"),
    "echo: delay search": Ablation("live", "kernels/input/echo_delay:MAX_DELAY_SECONDS", 0.0, "late echo"),
    "echo: distortion": Ablation("live", "kernels/input/loudspeaker:TERM_DEVIATION", 1e-9, "echo"),
    "echo: volume": Ablation("live", "kernels/input/loudspeaker:GAIN_DEVIATION", 1e-9, "changing volume"),
    "echo: clock drift": Ablation("live", "kernels/input/loudspeaker:MAX_DRIFT_RATIO", 0.0, "drifting clock"),
    "echo: coherent noise": Ablation("live", "kernels/input/echo_path:COHERENT_NOISE", 0.0, "moved loudspeaker"),
    "echo: level limit": Ablation("live", "kernels/input/echo:MAX_ECHO_RATIO", 1e9, "muted loudspeaker"),
    "the post-filter": Ablation("live", "crosstalk.enabled", False, "pair, loud noise"),
    "the post-filter's second 4 ms": Ablation("live", "crosstalk.delay_ms", 4, "pair, loud noise"),
    "every second step of the network": Ablation("live", "crosstalk.model_ms", 16, "pair, loud noise"),
    "the slow signatures": Ablation("live", "tracker.slow_ms", 500, "pair, turns"),
    "the fit's further steps": Ablation("live", "fir.steps", 1, "pair, one walks"),
    "handovers": Ablation("live", "kernels/stream/continuity:MAX_PAUSE_SECONDS", -1.0, "walking alone, one walks"),
    "shared talkers": Ablation(
        "live", "kernels/stream/continuity:DUPLICATE_DISTANCE_RATIO", 0.0, "walking alone, alone"
    ),
    "a new pair's order": Ablation("live", "kernels/stream/continuity:ORDERING_SECONDS", 0.0, "ordered, pair"),
    "unclaimed speech": Ablation("live", "kernels/stream/unclaimed:MIN_UNCERTAINTY", 1.0, "spare outputs"),
    "exchanges by voice": Ablation("live", "kernels/stream/identity:MIN_MATCH_COSINE", 2.0, "changed seats"),
    "splits by voice": Ablation("offline", "engine/offline/voices:MIN_VOICE_SECONDS", 1e9, "changed seats"),
    "reverberation clusters": Ablation(
        "offline", "engine/offline/clustering:MAX_REVERBERATION_ENERGY", 0.0, "alone in a hall"
    ),
    "reverberation in a slot": Ablation("offline", "engine/offline/reverberation:MAX_EXCESS", 0.0, "alone in a hall"),
    "quiet tracks": Ablation("offline", "engine/offline/calibration:MAX_TRACK_RATIO", 1e9, "quiet track"),
    "the network's gains": Ablation("offline", "crosstalk.enabled", False, "pair, loud noise"),
    "further passes": Ablation("offline", "offline.passes", 1, "pair, one walks"),
    "the start from levels": Ablation(
        "offline", "engine/offline/separation:CLOSE_MIC_MARGIN_DB", 100, "a microphone each"
    ),
    "duplicate slots": Ablation("offline", "engine/offline/separation:MAX_COMMON_POWER", 1e9, "alone, walking alone"),
    "the EM start": Ablation("offline", "engine/offline/initialization:EM_STEP_COUNT", 0, "pair, one side"),
    "k-means restarts": Ablation("offline", "engine/offline/initialization:RESTART_COUNT", 1, "three before a pair"),
    "the short beamformer": Ablation(
        "offline", "engine/offline/refinement:MOVING", "Resolution(4096, 1, 0.5, True)", "one walks"
    ),
    "frame weights": Ablation("offline", "engine/offline/refinement:MAX_PEAK_RATIO", 1e9, "bang"),
    "ignored pauses": Ablation("offline", "engine/offline/refinement:CONTEXT_SECONDS", 30, "long pause"),
    "outages": Ablation("offline", "engine/offline/refinement:SILENT_POWER", -1, "late recorder"),
    "mixed channels": Ablation("offline", "engine/offline/redundancy:MAX_RESIDUAL", -1e-9, "mixed channel"),
    "permutation alignment": Ablation("blockwise", "ordering.enabled", False, "pair"),
    "output order": Ablation("blockwise", "ordering.by_place", False, "ordered"),
    "row gain limit": Ablation("blockwise", "kernels/papers/scaling:PLANE_WAVE_GAIN", 1e9, "turns"),
    "level cue": Ablation("blockwise", "kernels/papers/permutation:LEVEL_WEIGHT", 0.0, "cardioids, pair"),
    "envelope cue": Ablation("decorrelation", "kernels/papers/permutation:ENVELOPE_WEIGHT", 0.0, "pair, one side"),
    "pooled φ": Ablation("decorrelation", "decorrelation.pooling_hz", 0, "pair"),
    "floor of φ": Ablation("decorrelation", "decorrelation.least_power", 0, "turns, long pause"),
    "null start": Ablation("decorrelation", "decorrelation.start", 0, "pair"),
}


def replace_constant(key: str, value: Any) -> tuple[Path, str]:
    """The installed path of the module in `key`, and its source with the constant set to `value`."""
    module, _, name = key.partition(":")
    source, count = re.subn(f"(?m)^{name} = .*$", f"{name} = {value}", (ROOT / f"{module}.py").read_text("utf-8"))
    if count != 1:
        raise ValueError(f"{module}.py defines {name} {count} times; expected once")
    package, _, path = module.partition("/")
    return Path(PACKAGES[package], f"{path}.py"), source


def separate_all(jobs: list[dict[str, Any]]) -> list[NDArray]:
    with warnings.catch_warnings(action="ignore"):
        return [nullsteer.separate(job.pop("mixture"), **job) for job in map(dict, jobs)]


def separate_ablated(ablation: Ablation, jobs: list[dict[str, Any]]) -> list[NDArray]:
    if ":" not in ablation.key:
        return separate_all([job | {"settings": {ablation.key: ablation.value}} for job in jobs])
    path, source = replace_constant(ablation.key, ablation.value)
    with TemporaryDirectory() as directory, patch("sys.path", [directory, *sys.path]):
        for package, target in PACKAGES.items():
            shutil.copytree(ROOT / package, Path(directory, target))
        Path(directory, path).write_text(source, "utf-8")
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            return pool.apply(separate_all, [jobs])


def measure_ablations(names: list[str], builders: list[SceneBuilder]) -> Iterator[Row]:
    baselines: dict[tuple[str, str], list[float]] = {}
    for name in names:
        ablation = ABLATIONS[name]
        for_scenes = {scene: [b.create_recording(scene) for b in builders] for scene in ablation.scenes.split(", ")}
        jobs = {
            scene: [{"mixture": r.mixture, "rate": RATE, "preset": ablation.preset, **r.options} for r in recordings]
            for scene, recordings in for_scenes.items()
        }
        outputs = iter(separate_ablated(ablation, [job for scene_jobs in jobs.values() for job in scene_jobs]))
        for scene, recordings in for_scenes.items():
            if (key := (ablation.preset, scene)) not in baselines:
                baselines[key] = [r.compute_sdr(y) for r, y in zip(recordings, separate_all(jobs[scene]), strict=True)]
            losses = np.subtract(baselines[key], [recording.compute_sdr(next(outputs)) for recording in recordings])
            yield f"`{ablation.preset}`: {name}", [scene, np.mean(baselines[key]), losses.mean(), losses.max()]


def main() -> None:
    parser = create_parser("ablate", __doc__)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1])
    parser.add_argument("--only", nargs="+", choices=ABLATIONS, default=[*ABLATIONS], metavar="HEURISTIC")
    arguments = parser.parse_args()
    rows = measure_ablations(arguments.only, [SceneBuilder(arguments.speech, seed) for seed in arguments.seeds])
    print_table(["Heuristic", "Scene", "SDR with it (dB)", "Mean loss without", "Largest loss"], rows)


if __name__ == "__main__":
    main()
