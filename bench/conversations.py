"""The tracker's presets compared with pyroomacoustics' separators, on conversations. All get the talker count."""

import numpy as np
from numpy.typing import NDArray

from bench.common.peers import OFFLINE_PEERS, run_fast_mnmf
from bench.common.scenes import RATE, create_conversations, simulate_scene
from bench.common.scoring import compute_talker_gains
from bench.common.speech import create_parser
from bench.common.tables import print_table
from nullsteer import separate

PRESETS = ["offline", "live", "pi"]
PEERS = ["AuxIVA", "FastMNMF2"]
LOW_LATENCY = "`live` at 5 ms"


def run_method(method: str, mixture: NDArray, talker_count: int) -> NDArray:
    if method == LOW_LATENCY:
        return separate(mixture, RATE, "live", settings={"fir.lookahead_ms": 1}, talkers=talker_count)
    if method in PRESETS:
        return separate(mixture, RATE, method, talkers=talker_count)
    return run_fast_mnmf(mixture, talker_count) if method == "FastMNMF2" else OFFLINE_PEERS[method](mixture)


def main() -> None:
    parser = create_parser("conversations", __doc__)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0], help="each makes a scene of every kind")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS, help="alone: none")
    arguments = parser.parse_args()
    methods, means, minima, count_matches = [*PRESETS, LOW_LATENCY, *arguments.peers], [], [], []
    for seed in arguments.seeds:
        for scene in create_conversations(seed).values():
            (mixture, images), talker_count = simulate_scene(scene, arguments.speech), len(scene.talkers)
            gains = np.array(
                [
                    compute_talker_gains(images, mixture, run_method(name, mixture, talker_count), RATE)
                    for name in methods
                ]
            )
            means.append(gains.mean(axis=1))
            minima.append(gains.min(axis=1))
            count_matches.append(separate(mixture, RATE, talkers="auto").shape[1] == talker_count)
    table = np.reshape(means, (len(arguments.seeds), -1, len(methods))).mean(axis=0)
    summary = {"**mean**": table.mean(axis=0), "worst talker": np.min(minima, axis=0)}
    headers = [f"`{method}`" if method in PRESETS else method for method in methods]
    print_table(["SDR gain (dB)", *headers], [*zip(create_conversations(0), table, strict=True), *summary.items()])
    print(f"`--talkers auto` counted rightly in {sum(count_matches)} of {len(count_matches)} scenes.")


if __name__ == "__main__":
    main()
