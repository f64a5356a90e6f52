"""The corpus in memory. corpus.csv names each of its files, with its split and its checksum."""

import csv
import hashlib
import io
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
import torch
from scipy.signal import resample_poly
from torch import Tensor

from training.singing import synthesize_singing
from training.spectra import SAMPLE_RATE

MANIFEST_PATH = Path(__file__).with_name("corpus.csv")
VOCAL_WEIGHT = 3.0  # laughs, cries and sneezes are drawn this much more often than speech of the same length


class AudioPool(NamedTuple):
    samples: Tensor  # all files, concatenated, each at unit RMS
    starts: Tensor
    lengths: Tensor
    weights: Tensor  # proportional to each file's sampling probability


class Corpus(NamedTuple):
    speech: AudioPool
    singing: AudioPool
    noise: AudioPool


def read_audio(path: Path, checksum: str) -> np.ndarray:
    content = path.read_bytes()
    if (actual := hashlib.sha256(content).hexdigest()) != checksum:
        raise ValueError(f"{path} has the checksum {actual}; {MANIFEST_PATH.name} expects {checksum}")
    audio, sample_rate = soundfile.read(io.BytesIO(content), dtype="float32", always_2d=True)
    audio = resample_poly(audio.mean(axis=1), SAMPLE_RATE, sample_rate)
    return (audio / (audio.std() + 1e-9)).astype(np.float16)


def load_pool(directory: Path, rows: list[dict[str, str]]) -> AudioPool:
    with ThreadPoolExecutor() as executor:
        files = list(executor.map(lambda row: read_audio(directory / row["path"], row["sha256"]), rows))
    lengths = torch.tensor([len(audio) for audio in files])
    weights = torch.tensor([VOCAL_WEIGHT if row["path"].startswith("vocal/") else 1.0 for row in rows])
    return AudioPool(torch.tensor(np.concatenate(files)), lengths.cumsum(0) - lengths, lengths, weights * lengths**0.7)


def load_corpus(directory: Path, split: str, manifest_path: Path = MANIFEST_PATH) -> Corpus:
    """`split` is "training" or "validation"."""
    rows = [row for row in csv.DictReader(manifest_path.read_text().splitlines()) if row["split"] == split]
    noise_rows = [row for row in rows if row["path"].startswith("noise/")]
    speech = load_pool(directory, [row for row in rows if row not in noise_rows])
    phrases = torch.cat([synthesize_singing(audio.float()) for audio in speech.samples.split(speech.lengths.tolist())])
    lengths = torch.full((len(phrases),), phrases.shape[1])
    singing = AudioPool(phrases.half().flatten(), lengths.cumsum(0) - lengths, lengths, torch.ones(len(phrases)))
    return Corpus(speech=speech, singing=singing, noise=load_pool(directory, noise_rows))
