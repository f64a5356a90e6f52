"""Whisper's word errors per talker, against its transcript of their image. Needs transformers and jiwer."""

import sys
from collections.abc import Iterator
from pathlib import Path

import jiwer
import numpy as np
from numpy.typing import NDArray

from bench.common.scenes import RATE, create_conversations, simulate_scene
from bench.common.speech import create_parser
from bench.common.tables import Row, print_table
from nullsteer import separate

KINDS = "two in loud noise", "interview"
SECONDS = 40
CHUNK_COUNT = 2  # Whisper takes 30 s at most
METHODS = {
    "`offline`": ("offline", {}),
    "with the gate": ("offline", {"gate": True}),
    "`live`": ("live", {}),
    "`live` with the gate": ("live", {"gate": True}),
}
NORMALIZE_TEXT = jiwer.Compose([jiwer.ToLowerCase(), jiwer.RemovePunctuation()])


def main() -> None:
    parser = create_parser("words", __doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--model", default="openai/whisper-tiny")
    arguments = parser.parse_args()
    sys.path.remove(str(Path.cwd()))  # transformers would import the directory kernels as a package of that name
    from transformers import logging, pipeline

    logging.set_verbosity_error()
    whisper = pipeline("automatic-speech-recognition", model=arguments.model)
    options = {"max_new_tokens": 100, "no_repeat_ngram_size": 6, "num_beams": 1, "language": "en"}

    def transcribe_outputs(talkers: NDArray) -> list[str]:
        chunks = talkers[: SECONDS * RATE].T.reshape(talkers.shape[1], CHUNK_COUNT, -1)
        texts = [[whisper(np.ascontiguousarray(c), generate_kwargs=options)["text"] for c in row] for row in chunks]
        return [NORMALIZE_TEXT(" ".join(row)) for row in texts]

    def generate_rows() -> Iterator[Row]:
        for kind in KINDS:
            mixture, images = simulate_scene(create_conversations(arguments.seed)[kind], arguments.speech)
            expected, signals = transcribe_outputs(np.einsum("tkk->tk", images)), [mixture]
            signals += [separate(mixture, RATE, preset, settings=settings) for preset, settings in METHODS.values()]
            yield kind, [100 * jiwer.wer(expected, transcribe_outputs(talkers)) for talkers in signals]

    print_table(["Word errors (%)", "The microphones", *METHODS], generate_rows())


if __name__ == "__main__":
    main()
