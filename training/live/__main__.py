"""Train the causal network: python -m training.live CORPUS_DIRECTORY OUTPUT.npz. It uses a GPU if there is one."""

import argparse
import random
from pathlib import Path

import torch

from training.corpus import load_corpus
from training.live.network import LiveNetwork
from training.live.train import Sizes, train_live
from training.network import load_weights


def main() -> None:
    parser = argparse.ArgumentParser("python -m training.live", description=__doc__)
    parser.add_argument("corpus_directory", type=Path, help="holds the files that training/corpus.csv names")
    parser.add_argument("output_path", type=Path, help="the weights, written with each report")
    parser.add_argument("--initial-weights", type=Path, help="by default they are random")
    parser.add_argument("--seconds", type=float, default=900)
    parser.add_argument("--learning-rate", type=float, default=3e-3)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--compile", action="store_true", help="use torch.compile")
    parser.add_argument("--no-graphs", action="store_true", help="launch a GPU's kernels one by one")
    arguments = parser.parse_args()

    random.seed(arguments.seed)
    torch.manual_seed(arguments.seed)
    torch.set_flush_denormal(True)
    torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        corpus = load_corpus(arguments.corpus_directory, "training")
    except (OSError, ValueError) as error:
        parser.error(str(error))
    network = LiveNetwork()
    if arguments.initial_weights:
        load_weights(network, arguments.initial_weights)
    if arguments.compile:
        network.compile_parts()
    train_live(
        network,
        corpus,
        arguments.output_path,
        seconds=arguments.seconds,
        learning_rate=arguments.learning_rate,
        forcing=0.0 if arguments.initial_weights else 0.8,
        sizes=Sizes(),
        use_graphs=torch.cuda.is_available() and not arguments.no_graphs,
    )


main()
