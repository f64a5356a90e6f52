"""The learned post-filter compared with the linear stage followed by RNNoise on each output.

Needs the package pystoi, and RNNoise's shared library.
"""

import ctypes
import ctypes.util
from functools import partial

import numpy as np
from numpy.typing import NDArray
from pystoi import stoi
from scipy.signal import correlate, resample_poly

from bench.common.costs import time_call
from bench.common.scenes import RATE, create_conversations, simulate_scene
from bench.common.scoring import compute_talker_gains
from bench.common.speech import create_parser
from bench.common.tables import print_table
from nullsteer import Separator, separate

KINDS = "two in loud noise", "two talk at once"
RNNOISE_RATE = 48_000
RNNOISE_FRAME_SIZE = 480
FULL_SCALE = 2**15
LINEAR_SETTINGS = {"crosstalk.enabled": False}


def run_rnnoise(library: ctypes.CDLL, signal: NDArray) -> NDArray:
    library.rnnoise_create.restype = ctypes.c_void_p
    state = ctypes.c_void_p(library.rnnoise_create(None))
    samples = FULL_SCALE * resample_poly(signal, RNNOISE_RATE, RATE)
    frames = np.ascontiguousarray(samples.reshape(-1, RNNOISE_FRAME_SIZE), np.float32)
    for frame in frames:
        library.rnnoise_process_frame(state, frame.ctypes, frame.ctypes)
    library.rnnoise_destroy(state)
    return resample_poly(frames.ravel(), RATE, RNNOISE_RATE) / FULL_SCALE


def main() -> None:
    parser = create_parser("denoise", __doc__)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--rnnoise", default=ctypes.util.find_library("rnnoise"), help="the library's path")
    arguments = parser.parse_args()
    if not arguments.rnnoise:
        parser.error("RNNoise's library was not found: give --rnnoise")
    denoise = partial(run_rnnoise, ctypes.CDLL(arguments.rnnoise))

    results: dict[str, list[list[float]]] = {}
    for scene in (create_conversations(seed)[kind] for seed in arguments.seeds for kind in KINDS):
        mixture, images = simulate_scene(scene, arguments.speech)
        lag = int(correlate(denoise(images[:, 0, 0]), images[:, 0, 0]).argmax()) - len(mixture) + 1
        for preset in "offline", "live":
            separate(mixture[: 5 * RATE], RATE, preset)  # loads the kernels
            model_output, cost = time_call(separate, mixture, RATE, preset)
            linear, linear_cost = time_call(partial(separate, settings=LINEAR_SETTINGS), mixture, RATE, preset)
            denoised, denoise_cost = time_call(np.apply_along_axis, denoise, 0, linear)
            delay, linear_delay = (
                Separator(RATE, settings=s).latency if preset == "live" else np.nan for s in ({}, LINEAR_SETTINGS)
            )
            for name, (talkers, seconds, samples) in {
                "linear stage alone": (linear, linear_cost, linear_delay),
                "linear stage and RNNoise": (
                    np.roll(denoised, -lag, axis=0),
                    linear_cost + denoise_cost,
                    linear_delay + lag,
                ),
                "with the model": (model_output, cost, delay),
            }.items():
                mean_stoi = np.mean([stoi(images[:, k, k], talkers[:, k], RATE) for k in range(2)])
                metrics = [compute_talker_gains(images, mixture, talkers, RATE).mean(), 100 * mean_stoi]
                metrics += [1000 * seconds / scene.seconds, 1000 * samples / RATE]
                results.setdefault(f"`{preset}`, {name}", []).append(metrics)
    rows = ((name, ["–" if np.isnan(mean) else mean for mean in np.mean(runs, 0)]) for name, runs in results.items())
    print_table(["", "SDR gain (dB)", "STOI (%)", "CPU (ms per second)", "Delay (ms)"], rows)


if __name__ == "__main__":
    main()
