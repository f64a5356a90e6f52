"""The echo canceller compared with SpeexDSP's, on one microphone. Needs its library: libspeexdsp1 on Debian.

A small loudspeaker that clips plays throughout, up to 50 ms late and 6 dB above the talker, who joins half-way.
"""

import ctypes
import ctypes.util
import sys
from functools import partial

import numpy as np
from numpy.typing import NDArray

from bench.common.costs import time_call
from bench.common.speech import VoicePaths, create_parser, read_voice
from bench.common.tables import print_table
from nullsteer import separate
from nullsteer.lab.scene import Room, Scene, Talker
from nullsteer.lab.si_sdr import si_sdr
from nullsteer.lab.simulate import simulate

RATE = 16_000
SECONDS = 30
SETTLED_SECONDS = 5
SPEEX_FRAME_SIZE = 160
SPEEX_TAIL_SIZE = 4800
SPEEX_SET_RATE = 24  # the request code of speex_echo_ctl


def run_speex(library: ctypes.CDLL, inputs: NDArray) -> NDArray:
    library.speex_echo_state_init.restype = ctypes.c_void_p
    state = ctypes.c_void_p(library.speex_echo_state_init(SPEEX_FRAME_SIZE, SPEEX_TAIL_SIZE))
    library.speex_echo_ctl(state, SPEEX_SET_RATE, ctypes.byref(ctypes.c_int(RATE)))
    microphone, playback = np.ascontiguousarray(2**15 * inputs.T).astype(np.int16).reshape(2, -1, SPEEX_FRAME_SIZE)
    output = np.empty_like(microphone)
    for frames in zip(microphone, playback, output, strict=True):
        library.speex_echo_cancellation(state, *(frame.ctypes for frame in frames))
    library.speex_echo_state_destroy(state)
    return output.reshape(-1, 1) / 2**15


def simulate_call(voice_paths: VoicePaths, seed: int) -> tuple[NDArray, NDArray]:
    """Return the microphone and the reference as two columns, and the near-end talker's image."""
    rng = np.random.default_rng(seed)
    near_end, far_end = (
        np.resize(read_voice(voice_paths[k], RATE), SECONDS * RATE) for k in rng.permutation(len(voice_paths))[:2]
    )
    far_end *= 0.9 / abs(far_end).max()
    sources = [Talker(-20, speaks=[(SECONDS / 2, SECONDS)]), Talker(160, 0.15, level=6)]
    signals = [near_end, np.roll(np.tanh(1.5 * far_end), rng.integers(RATE // 20))]
    mixture, images = simulate(Scene(sources, Room(rt60=0.3), rate=RATE, seconds=SECONDS, seed=seed), signals)
    return np.column_stack([mixture[:, 0], far_end]).astype(np.float32), images[:, 0, 0]


def main() -> None:
    parser = create_parser("echo", __doc__)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2, 3])
    arguments = parser.parse_args()
    library = ctypes.CDLL(ctypes.util.find_library("speexdsp") or sys.exit("SpeexDSP's library was not found"))
    methods = {"SpeexDSP": partial(run_speex, library)}
    for preset in "live", "offline":
        methods[f"`{preset}`"] = partial(separate, rate=RATE, preset=preset, reference=2)
        methods[f"`{preset}`, no model"] = partial(methods[f"`{preset}`"], settings={"crosstalk.enabled": False})
    calls, midpoint = [simulate_call(arguments.speech, seed) for seed in arguments.seeds], SECONDS * RATE // 2
    echo_only, rows = slice(SETTLED_SECONDS * RATE, midpoint - RATE // 2), []
    for name, method in methods.items():
        method(calls[0][0])  # loads the kernels
        metrics = []
        for inputs, talker in calls:
            output, seconds = time_call(method, inputs)
            erle_db = 10 * np.log10(np.sum(inputs[echo_only, 0] ** 2) / (np.sum(output[echo_only, 0] ** 2) + 1e-9))
            metrics.append([erle_db, si_sdr(talker[midpoint:], output[midpoint:, 0]), 1000 * seconds / SECONDS])
        rows.append((name, np.mean(metrics, axis=0)))
    print_table(["", "Echo removed (dB)", "The talker's SDR in double talk (dB)", "CPU (ms per second)"], rows)


if __name__ == "__main__":
    main()
