"""Train the voice encoder on a CPU: python -m training.voice CORPUS_DIRECTORY pretrained.pt OUTPUT.npz.

The loss is an additive-margin softmax over the voices, plus the cosine distance to the teacher's mean for the voice.
"""

import argparse
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize, one_hot

from training.network import save_weights
from training.optimizer import Optimizer
from training.voice.examples import SPEEDS, draw_batch, draw_clip, draw_responses, load_speakers
from training.voice.network import EMBEDDING_SIZE, VoiceNetwork
from training.voice.teacher import Teacher

BATCH_SIZE = 128
LEARNING_RATE = 6e-3
LOGIT_SCALE = 20.0
COSINE_MARGIN = 0.15
DISTILLATION_WEIGHT = 8.0
TEACHER_CLIP_COUNT = 5  # for each voice
TEACHER_CLIP_LENGTH = 24_000  # samples


def compute_targets(teacher: Teacher, speakers: list[Tensor]) -> Tensor:
    """(voices, EMBEDDING_SIZE): the principal components of the teacher's mean embeddings, half whitened."""
    means = []
    for speaker in speakers:
        clips = [draw_clip(speaker, speed, TEACHER_CLIP_LENGTH) for speed in SPEEDS.repeat(TEACHER_CLIP_COUNT)]
        means += teacher(torch.fft.irfft(torch.stack(clips))).unflatten(0, (-1, TEACHER_CLIP_COUNT)).mean(1)
    embeddings = torch.stack(means)
    components, singular_values, _ = torch.linalg.svd(embeddings - embeddings.mean(0), full_matrices=False)
    return normalize((components * singular_values.sqrt())[:, :EMBEDDING_SIZE])


def train_network(speakers: list[Tensor], targets: Tensor, step_count: int) -> VoiceNetwork:
    network, prototypes, responses = VoiceNetwork(), nn.Parameter(targets.clone()), draw_responses()
    optimizer = Optimizer(nn.ParameterList([network, prototypes]), LEARNING_RATE)
    voice_weights = torch.tensor([len(speaker) for speaker in speakers]).sqrt().repeat_interleave(len(SPEEDS))
    for step in range(step_count):
        voices = torch.multinomial(voice_weights, BATCH_SIZE)
        embeddings = normalize(network(draw_batch(speakers, voices, responses)).mean(1))
        cosines = embeddings @ normalize(prototypes).T - COSINE_MARGIN * one_hot(voices, len(targets))
        distance = 1 - torch.linalg.vecdot(embeddings, targets[voices]).mean()
        loss = cross_entropy(LOGIT_SCALE * cosines, voices) + DISTILLATION_WEIGHT * distance
        optimizer.minimize_loss(loss, step, step_count)
        if step % 100 == 0:
            print(f"step {step}: loss {loss.item():.2f}, distance to the teacher {distance.item():.3f}", flush=True)
    return network


def main() -> None:
    parser = argparse.ArgumentParser("python -m training.voice", description=__doc__)
    parser.add_argument("corpus_directory", type=Path, help="holds the files that training/corpus.csv names")
    parser.add_argument("teacher_path", type=Path, help="pretrained.pt, from the package Resemblyzer 0.1.4")
    parser.add_argument("output_path", type=Path)
    parser.add_argument("--steps", type=int, default=3000)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()

    torch.manual_seed(arguments.seed)
    torch.set_flush_denormal(True)
    try:
        teacher, speakers = Teacher(arguments.teacher_path), load_speakers(arguments.corpus_directory, "training")
    except (OSError, ValueError) as error:
        parser.error(str(error))
    network = train_network(speakers, compute_targets(teacher, speakers), arguments.steps)
    save_weights(network.half(), arguments.output_path)


main()
