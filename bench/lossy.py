"""The SDR loss from MP3, AAC and Opus, in stereo at 48 kHz. Needs the `video` extra."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import av
import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray
from scipy.signal import correlate, resample_poly

from bench.common.running import separate_scene
from bench.common.scenes import RATE, create_pair_scenes, simulate_scene
from bench.common.speech import create_parser
from bench.common.tables import Row, print_table
from nullsteer.files.recording import open_recording
from nullsteer.lab.gains import gains
from nullsteer.lab.scene import Scene
from nullsteer.lab.simulate import Simulation

CODED_RATE = 48_000
CODECS = {"MP3": ("libmp3lame", ".mp3"), "AAC": ("aac", ".m4a"), "Opus": ("libopus", ".opus")}
KILOBITS = 64, 128, 192
KINDS = "seated, dry", "wide pair"  # a close pair's cues are in its weak side signal, which gets few bits
PRESETS = "offline", "live"

Recordings = list[tuple[Scene, Simulation]]


def encode_file(mixture: NDArray, encoder: str, kilobits: int, path: Path) -> None:
    """Pad with silence, since flushing the MP3 encoder fails at high bit rates."""
    padded = np.pad(mixture, [(0, len(mixture) // 4), (0, 0)])
    frame = av.AudioFrame.from_ndarray(padded.reshape(1, -1), "flt", "stereo")
    frame.rate, frame.pts = CODED_RATE, 0
    with av.open(path, "w") as container:
        track = container.add_stream(encoder, CODED_RATE, layout="stereo", bit_rate=1000 * kilobits)
        container.mux(track.encode(frame))


def apply_codec(mixture: NDArray, codec: str, kilobits: int) -> NDArray:
    """Return `mixture` encoded and decoded, without the codec's delay and padding."""
    encoder, suffix = CODECS[codec]
    with TemporaryDirectory() as directory:
        path = Path(directory, "mixture").with_suffix(suffix)
        encode_file(mixture, encoder, kilobits, path)
        with open_recording([path]) as recording:
            decoded = np.concatenate([block.copy() for block in recording.read_blocks()])
    padded = np.pad(decoded, [(CODED_RATE, CODED_RATE), (0, 0)])
    start = correlate(padded[:, 0], mixture[:, 0], "valid").argmax()
    assert start + len(mixture) <= CODED_RATE + len(decoded), "the codec lost the end"
    return padded[start : start + len(mixture)]


def compute_sdr_gains(recordings: Recordings, inputs: list[NDArray]) -> NDArray:
    """Return the gain over the uncoded microphones for each preset and kind, scored at RATE."""
    sdrs = []
    for preset, ((scene, (mixture, images)), audio) in product(PRESETS, zip(recordings, inputs, strict=True)):
        signals = images, mixture, separate_scene(preset, scene, audio)
        sdrs.append(gains(*(resample_poly(signal, RATE, CODED_RATE) for signal in signals), RATE).sdr)
    return np.reshape(sdrs, (len(PRESETS) * len(KINDS), -1)).mean(axis=1)


def generate_rows(recordings: Recordings, bit_rates: list[int]) -> Iterator[Row]:
    mixtures = [simulation.mixture for _, simulation in recordings]
    uncoded = compute_sdr_gains(recordings, mixtures)
    yield "uncoded", uncoded
    for codec, kilobits in product(CODECS, bit_rates):
        coded = compute_sdr_gains(recordings, [apply_codec(mixture, codec, kilobits) for mixture in mixtures])
        yield f"{codec}, {kilobits} kb/s", map("{:.1f} ({:+.1f})".format, coded, coded - uncoded, strict=True)


def main() -> None:
    parser = create_parser("lossy", __doc__)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0], help="each makes a scene of both kinds")
    parser.add_argument("--kilobits", nargs="+", type=int, default=KILOBITS, help="per second, for both channels")
    arguments = parser.parse_args()
    selected_scenes = [
        replace(create_pair_scenes(seed)[kind], rate=CODED_RATE) for kind in KINDS for seed in arguments.seeds
    ]
    recordings = [(scene, simulate_scene(scene, arguments.speech)) for scene in selected_scenes]
    headers = [f"`{preset}`: {kind}" for preset, kind in product(PRESETS, KINDS)]
    print_table(["SDR gain and its change (dB)", *headers], generate_rows(recordings, arguments.kilobits))


if __name__ == "__main__":
    main()
