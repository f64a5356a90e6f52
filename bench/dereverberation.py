"""`dereverb` beside nara_wpe, on measured rooms. Needs `pip install nara_wpe`.

Two talkers take turns. The reference is each one's image with the response made to decay like a room of 0.15 s from
10 ms after its peak. nara_wpe gets each talker alone, so it has nothing to separate, and the best of three settings.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import soundfile
from nara_wpe.utils import istft, stft
from nara_wpe.wpe import wpe_v8
from numpy.typing import NDArray
from scipy.signal import fftconvolve

import nullsteer
from bench.common.costs import time_call
from bench.common.speech import create_parser, read_voice
from bench.common.tables import print_table
from nullsteer.lab.si_sdr import si_sdr

RATE = 16_000
TURN_SECONDS = 4
TURN_COUNT = 6
EARLY_SECONDS = 0.01
DRY_RT60_SECONDS = 0.15
NOISE_DB = -40
PEER_SETTINGS = (512, 10, 3), (512, 30, 3), (1024, 20, 2)  # frame, taps and delay; the first are its defaults


def shorten_response(response: NDArray) -> NDArray:
    seconds = (np.arange(len(response)) - abs(response).max(axis=1).argmax()) / RATE
    return response * 10 ** (-3 * np.maximum(seconds - EARLY_SECONDS, 0) / DRY_RT60_SECONDS)[:, None]


def render_images(voices: Sequence[NDArray], responses: Sequence[NDArray]) -> NDArray:
    """(talkers, samples, mics)"""
    turns = np.arange(TURN_COUNT * TURN_SECONDS * RATE) // (TURN_SECONDS * RATE) % len(voices)
    sources = [np.resize(voice, len(turns)) * (turns == index) for index, voice in enumerate(voices)]
    return np.array([fftconvolve(x[:, None], h, axes=0)[: len(x)] for x, h in zip(sources, responses, strict=True)])


def run_peer(microphones: NDArray, frame: int, taps: int, delay: int) -> NDArray:
    spectra = stft(microphones.T, frame, frame // 4).transpose(2, 0, 1)
    dry = wpe_v8(spectra, taps=2 * taps // max(microphones.shape[1], 2), delay=delay, iterations=3)
    return istft(dry.transpose(1, 2, 0), frame, frame // 4).T[: len(microphones)]


def compute_gain(outputs: NDArray, wet: NDArray, dry: NDArray) -> float:
    """One talker's, in dB, at the output and the microphone that match best."""
    score, mic = max((si_sdr(dry[:, mic], y), mic) for mic in range(dry.shape[1]) for y in outputs.T)
    return score - si_sdr(dry[:, mic], wet[:, mic])


def measure_room(voices: Sequence[NDArray], responses: Sequence[NDArray]) -> list[float]:
    wet, dry = render_images(voices, responses), render_images(voices, [*map(shorten_response, responses)])
    noise = np.random.default_rng(0).standard_normal(wet.shape[1:]) * wet.sum(axis=0).std() * 10 ** (NOISE_DB / 20)
    results = []
    for preset in "offline", "live":
        arguments = wet.sum(axis=0) + noise, RATE, preset
        outputs, seconds = time_call(lambda a=arguments: nullsteer.separate(*a, settings={"dereverb": True}, talkers=2))
        results.append((np.mean([compute_gain(outputs, *images) for images in zip(wet, dry, strict=True)]), seconds))
    peer_results = []
    for setting in PEER_SETTINGS:
        runs = [time_call(run_peer, image + noise, *setting) for image in wet]
        gains = [compute_gain(run[0], *images) for run, *images in zip(runs, wet, dry, strict=True)]
        peer_results.append((np.mean(gains), runs[0][1]))
    return [value for result in [*results, peer_results[0], max(peer_results)] for value in result]


def main() -> None:
    parser = create_parser("dereverberation", __doc__)
    help_text = "each with two or more FLAC files at 16 kHz: responses from one position to all microphones"
    parser.add_argument("--rooms", nargs="+", type=Path, required=True, metavar="DIRECTORY", help=help_text)
    arguments = parser.parse_args()
    voices = [read_voice(path, RATE) for path in (arguments.speech[0], arguments.speech[-1])]
    for preset in "offline", "live":
        nullsteer.separate(np.c_[*(voice[: 2 * RATE] for voice in voices)], RATE, preset, settings={"dereverb": True})
    rooms = {directory.name: sorted(directory.glob("*.flac")) for directory in arguments.rooms}
    methods = "`offline`", "`live`", "nara_wpe", "nara_wpe, best"
    print_table(
        ["Room", *(f"{method}: {unit}" for method in methods for unit in ("dB", "CPU s"))],
        (
            (name, measure_room(voices, [soundfile.read(p)[0] for p in (paths[0], paths[-1])]))
            for name, paths in rooms.items()
        ),
    )


if __name__ == "__main__":
    main()
