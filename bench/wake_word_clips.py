"""Synthesize clips of "Hey Jarvis" for bench.wake_word. Needs piper-tts.

It imports nothing from nullsteer, so it runs under any Python version for which ONNX Runtime has a build.
"""

import wave
from argparse import ArgumentParser
from itertools import product
from pathlib import Path

from piper_tts import PiperVoice, SynthesisConfig

TEXTS = "Hey Jarvis.", "Hey, Jarvis!"
LENGTH_SCALES = 0.9, 1.0, 1.1, 1.2, 1.3  # factors on the phonemes' durations


def main() -> None:
    parser = ArgumentParser("python -m bench.wake_word_clips", description=__doc__)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("models", nargs="+", type=Path, help="Piper voices: .onnx files, each beside its .onnx.json")
    arguments = parser.parse_args()
    arguments.output_directory.mkdir(parents=True, exist_ok=True)
    for model_path in arguments.models:
        voice = PiperVoice.load(model_path)
        for index, (text, length_scale) in enumerate(product(TEXTS, LENGTH_SCALES)):
            with wave.open(str(arguments.output_directory / f"{model_path.stem}-{index}.wav"), "wb") as file:
                voice.synthesize_wav(text, file, SynthesisConfig(length_scale=length_scale))


if __name__ == "__main__":
    main()
