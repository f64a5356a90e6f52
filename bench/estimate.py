"""The quality report's estimated suppression and flagged segments, compared with the ground truth."""

import numpy as np
from numpy.typing import NDArray

from bench.common.scenes import create_pair_scenes, simulate_scene
from bench.common.speech import create_parser
from bench.common.tables import print_table
from nullsteer import analyse


def compute_ratio_db(signal: NDArray, reference: NDArray) -> NDArray:
    return 10 * np.log10(np.sum(signal**2, axis=0) / np.sum(reference**2, axis=0))


def main() -> None:
    parser = create_parser("estimate", __doc__)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1])
    arguments = parser.parse_args()

    pairs: dict[str, list[NDArray]] = {}
    errors: dict[bool, list[float]] = {True: [], False: []}  # of each second, by whether it is flagged
    for seed in arguments.seeds:
        for kind, scene in create_pair_scenes(seed).items():
            mixture, images = simulate_scene(scene, arguments.speech)
            for preset in "offline", "live":
                result = analyse(mixture, scene.rate, preset)
                talker_images = images.transpose(1, 0, 2)  # output k refers to microphone k, whichever talker it has
                nearest = np.sum((talker_images - result.talkers) ** 2, axis=1).argmin(axis=0)
                targets = images[:, nearest, np.arange(len(nearest))]
                true = compute_ratio_db(mixture - targets, result.talkers - targets)
                pairs.setdefault(f"{kind}, `{preset}`", []).append(np.column_stack([true, result.verdict.removed]))
                power = ((result.talkers - targets) ** 2 / np.mean(targets**2, axis=0)).max(axis=1)
                for second, error in enumerate(power.reshape(-1, scene.rate).mean(axis=1)):
                    is_flagged = any(start <= second + 0.5 < end for start, end, _ in result.verdict.passages)
                    errors[is_flagged].append(10 * np.log10(error))

    print_table(["Gain (dB)", "true", "estimated"], [(name, np.vstack(rows).mean(0)) for name, rows in pairs.items()])
    true, estimated = np.vstack([row for rows in pairs.values() for row in rows]).T
    print(
        f"{len(true)} talkers: correlation {np.corrcoef(true, estimated)[0, 1]:.2f}, "
        f"bias {np.mean(estimated - true):+.1f} dB, RMS error {np.sqrt(np.mean((estimated - true) ** 2)):.1f} dB."
    )
    for name, seconds in ("in the passages to check", errors[True]), ("elsewhere", errors[False]):
        print(f"{len(seconds)} s {name}: the median error is {np.median(seconds):.1f} dB beside the talker.")


if __name__ == "__main__":
    main()
