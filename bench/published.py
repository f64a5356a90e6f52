"""The presets compared with pyroomacoustics' separators, on published test mixtures. All get the talker count."""

from argparse import ArgumentParser
from pathlib import Path

import numpy as np
import soundfile

from bench.common.scenes import RATE
from bench.common.scoring import compute_talker_gains
from bench.common.tables import print_table
from bench.conversations import PEERS, PRESETS, run_method


def main() -> None:
    parser = ArgumentParser("python -m bench.published", description=__doc__)
    help_text = "FLAC files at 16 kHz, with two channels for each talker: their image at a pair of microphones"
    parser.add_argument("directories", nargs="+", type=Path, help=help_text)
    methods, rows = [*PRESETS, *PEERS], []
    for directory in parser.parse_args().directories:
        gains = []
        for path in sorted(directory.glob("*.flac")):
            channels = soundfile.read(path, dtype="float32")[0]
            images = channels.reshape(len(channels), -1, 2)
            mixture, talker_count = images.sum(axis=1), images.shape[1]
            gains.append(
                [
                    compute_talker_gains(images, mixture, run_method(name, mixture, talker_count), RATE)
                    for name in methods
                ]
            )
        rows.append(
            (f"{directory.name}, {len(gains)} mixtures", np.mean([np.mean(row, axis=1) for row in gains], axis=0))
        )
        rows.append(("its worst talker", np.hstack(gains).min(axis=1)))
    print_table(["SDR gain (dB)", *(f"`{name}`" if name in PRESETS else name for name in methods)], rows)


if __name__ == "__main__":
    main()
