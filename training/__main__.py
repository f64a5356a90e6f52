"""Train a network: python -m training offline CORPUS_DIRECTORY OUTPUT.npz. It uses a GPU if there is one."""

import argparse
from pathlib import Path

import torch

from training.corpus import load_corpus
from training.network import load_weights
from training.offline import SCENE_LENGTH, train_offline
from training.offline_network import OfflineNetwork

NETWORKS = {"offline": (OfflineNetwork, train_offline)}


def main() -> None:
    parser = argparse.ArgumentParser("python -m training", description=__doc__)
    parser.add_argument("network", choices=NETWORKS)
    parser.add_argument("corpus_directory", type=Path, help="holds the files that training/corpus.csv names")
    parser.add_argument("output_path", type=Path, help="the weights, written after each validation")
    parser.add_argument("--initial-weights", type=Path, help="by default they are random")
    parser.add_argument("--steps", type=int, default=20_000)
    parser.add_argument("--learning-rate", type=float, default=5e-3)
    parser.add_argument("--streams", type=int, default=24, help="in a batch; with --compile, a multiple of 12")
    parser.add_argument("--scene-length", type=int, default=SCENE_LENGTH, help="in samples; a multiple of 16384")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--compile", action="store_true", help="use torch.compile")
    arguments = parser.parse_args()

    torch.manual_seed(arguments.seed)
    torch.set_flush_denormal(True)
    torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        corpora = [load_corpus(arguments.corpus_directory, split) for split in ("training", "validation")]
    except (OSError, ValueError) as error:
        parser.error(str(error))
    network_class, train_network = NETWORKS[arguments.network]
    network = network_class()
    if arguments.initial_weights:
        load_weights(network, arguments.initial_weights)
    if arguments.compile:
        network.compile_parts()
    train_network(
        network,
        *corpora,
        arguments.output_path,
        step_count=arguments.steps,
        learning_rate=arguments.learning_rate,
        stream_count=arguments.streams,
        seed=arguments.seed,
        length=arguments.scene_length,
    )


main()
