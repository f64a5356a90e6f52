"""Every preset compared with pyroomacoustics' separators, on the same simulated scenes."""

from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np

from bench.common.peers import OFFLINE_PEERS
from bench.common.running import PRESETS, separate_scene
from bench.common.scenes import create_pair_scenes, simulate_scene
from bench.common.speech import VoicePaths, create_parser
from bench.common.tables import print_table
from nullsteer.lab.gains import Gains, gains
from nullsteer.lab.scene import Scene

KINDS = [*create_pair_scenes(0)]


def score_scene(methods: list[str], voice_paths: VoicePaths, scene: Scene) -> list[Gains]:
    mixture, images = simulate_scene(scene, voice_paths)
    separators = {name: partial(separate_scene, name, scene) for name in PRESETS} | OFFLINE_PEERS
    return [gains(images, mixture, separators[method](mixture), scene.rate) for method in methods]


def main() -> None:
    parser = create_parser("quality", __doc__)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0], help="each makes a scene of every kind")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--presets", nargs="+", choices=PRESETS, default=PRESETS)
    parser.add_argument("--peers", nargs="*", choices=OFFLINE_PEERS, default=[*OFFLINE_PEERS], help="alone: none")
    parser.add_argument("--jobs", type=int, default=1, help="processes")
    arguments = parser.parse_args()
    kinds, seeds, methods = arguments.kinds, arguments.seeds, arguments.presets + arguments.peers

    with ProcessPoolExecutor(arguments.jobs) as pool:
        selected_scenes = [create_pair_scenes(seed)[kind] for kind in kinds for seed in seeds]
        scores = [*pool.map(partial(score_scene, methods, arguments.speech), selected_scenes)]
    sdr, sir, _ = np.moveaxis(scores, -1, 0).reshape(-1, len(kinds), len(seeds), len(methods))

    headers = [f"`{method}`" if method in PRESETS else method for method in methods]
    for title, table in {"SDR gain (dB)": sdr, "SIR gain (dB)": sir}.items():
        summary = {"**mean**": table.mean(axis=(0, 1)), "worst scene": table.min(axis=(0, 1))}
        print_table([title, *headers], [*zip(kinds, table.mean(axis=1), strict=True), *summary.items()])
    print(f"Seeds: {', '.join(map(str, seeds))}. Only the streaming presets are told the spacing.")


if __name__ == "__main__":
    main()
