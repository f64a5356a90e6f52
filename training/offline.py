"""Trains the offline network on chains: batches that it refines several times, with an optimiser step for each pass."""

import random
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from training.corpus import Corpus
from training.draws import draw_log_uniform, draw_mask, draw_uniform
from training.initialization import gate_by_energy, split_by_level, split_speech, transfer_estimate
from training.loss import (
    assign_talkers,
    get_activity_loss,
    get_compressed_error_db,
    get_slot_error_db,
)
from training.network import save_weights
from training.offline_network import OfflineNetwork, Output
from training.optimizer import Optimizer
from training.scenes import Batch, generate_batch
from training.spectra import SAMPLE_RATE

SCENE_LENGTH = 2**18
CHAIN_COUNT = 8
MIN_PASS_COUNT = 2
STOP_PROBABILITY = 0.4  # of a chain, after each further pass
TRANSFER_PROBABILITY = 0.12  # that the slots change their reference microphones between two passes
REPORT_COUNT = 8  # of validations and checkpoints in a run
VALIDATION_SEED = 12_345
VALIDATION_PASS_COUNT = 3


class Layout(NamedTuple):
    talker_count: int
    mic_count: int
    slot_count: int
    close_miked: bool = False  # then slot k is microphone k


LAYOUT_FREQUENCIES = {
    Layout(1, 1, 1): 5, Layout(2, 1, 1): 2, Layout(1, 2, 1): 5, Layout(2, 2, 1): 2, Layout(2, 4, 1): 1,
    Layout(1, 2, 2): 5, Layout(2, 2, 2): 36, Layout(3, 2, 2): 1.5, Layout(2, 2, 3): 2, Layout(3, 2, 3): 6,
    Layout(1, 2, 4): 1, Layout(2, 2, 4): 3, Layout(3, 2, 4): 2, Layout(4, 2, 4): 4,
    Layout(2, 3, 2): 1, Layout(3, 3, 3): 2, Layout(2, 4, 2): 4, Layout(2, 4, 4): 3, Layout(4, 4, 4): 2,
    Layout(2, 6, 2): 1.5,
    Layout(2, 2, 2, True): 6, Layout(3, 2, 2, True): 1, Layout(3, 3, 3, True): 2, Layout(4, 4, 4, True): 3,
    Layout(6, 6, 6, True): 1,
}  # fmt: skip
VALIDATION_LAYOUTS = Layout(1, 1, 1), Layout(2, 2, 2), Layout(2, 2, 4), Layout(2, 4, 2), Layout(3, 3, 3, True)


@dataclass
class Chain:
    batch: Batch
    layout: Layout
    reference_mics: Tensor  # (scenes, slots)
    estimate: Tensor  # (scenes, slots, samples)
    pass_count: int = 0

    def select_references(self, signals: Tensor) -> Tensor:
        """From (scenes, mics, ...) to (scenes, slots, ...)."""
        return signals[torch.arange(len(signals))[:, None], self.reference_mics]

    def run_pass(self, network: OfflineNetwork) -> Output:
        output = network(self.batch.mixture, self.batch.echo, self.reference_mics, self.estimate)
        self.estimate, self.pass_count = output.image.detach().nan_to_num(0, 0, 0), self.pass_count + 1
        return output

    def get_targets(self) -> tuple[Tensor, Tensor, Tensor]:
        """For the current estimate: each slot's image, dry image and microphone."""
        microphone = self.select_references(self.batch.mixture)
        wet, dry = (self.select_references(x.transpose(1, 2)) for x in (self.batch.images, self.batch.dry_images))
        assignment = assign_talkers(self.estimate, wet, microphone, permute=not self.layout.close_miked)[..., None]
        return (assignment * wet).sum(2), (assignment * dry).sum(2), microphone


@torch.no_grad()
def start_chain(network: OfflineNetwork, corpus: Corpus, layout: Layout, stream_count: int, length: int) -> Chain:
    scene_count = max(stream_count // layout.slot_count, 1)
    batch = generate_batch(corpus, scene_count, layout.talker_count, layout.mic_count, length, layout.close_miked)
    if layout.close_miked:
        return Chain(
            batch, layout, torch.arange(layout.mic_count).expand(scene_count, -1), split_by_level(batch.mixture)
        )
    chain = Chain(batch, layout, torch.zeros(scene_count, 1, dtype=torch.long), gate_by_energy(batch.mixture[:, :1]))
    if layout.slot_count > 1:
        with torch.compiler.set_stance("force_eager"):  # this pass has fewer streams than the compiled ones
            chain.run_pass(network)
        chain.reference_mics, gains = split_speech(batch.mixture, chain.estimate, layout.slot_count)
        chain.estimate, chain.pass_count = chain.select_references(batch.mixture) * gains, 0
    return chain


def disturb_chain(chain: Chain) -> None:
    """In some scenes exchange the talker and the rest in one band, and at times change the reference microphones."""
    (n, _, length), microphone = chain.estimate.shape, chain.select_references(chain.batch.mixture)
    frequencies = torch.fft.rfftfreq(length, 1 / SAMPLE_RATE)
    low = draw_log_uniform(100, 5000, n, 1, 1) * draw_mask(0.5, n, 1, 1)
    band = (frequencies >= low) & (frequencies < low * 1.4 + draw_uniform(80, 350, n, 1, 1))
    swapped = torch.fft.rfft(microphone - 2 * chain.estimate) * band * draw_mask(0.1, n, 1, 1)
    chain.estimate = chain.estimate + torch.fft.irfft(swapped, length)
    if not chain.layout.close_miked and random.random() < TRANSFER_PROBABILITY:
        chain.reference_mics = torch.randint(chain.layout.mic_count, chain.reference_mics.shape)
        chain.estimate = transfer_estimate(chain.estimate, microphone, chain.select_references(chain.batch.mixture))


def compute_loss(output: Output, image: Tensor, dry_image: Tensor, microphone: Tensor) -> Tensor:
    wet, dry = (output.image, image, microphone), (output.dry_image, dry_image, microphone)
    loss = get_slot_error_db(*wet) + 0.6 * get_compressed_error_db(*wet) + 0.15 * get_slot_error_db(*dry)
    activity_loss = get_activity_loss(output.activity_logits, dry_image, microphone)
    return loss.mean() + 2 * activity_loss


@torch.no_grad()
def validate_network(network: OfflineNetwork, corpus: Corpus, stream_count: int, length: int) -> Iterator[float]:
    """For each validation layout, the mean gain in SNR of the occupied slots, on scenes that are always the same."""
    random.seed(VALIDATION_SEED)
    torch.manual_seed(VALIDATION_SEED)
    for layout in VALIDATION_LAYOUTS:
        chain = start_chain(network, corpus, layout, stream_count, length)
        with torch.compiler.set_stance("force_eager"):
            for _ in range(VALIDATION_PASS_COUNT):
                chain.run_pass(network)
        image, _, microphone = chain.get_targets()
        gains = get_slot_error_db(microphone, image, microphone) - get_slot_error_db(chain.estimate, image, microphone)
        yield float(gains[image.any(-1)].mean())


def train_offline(
    network: OfflineNetwork,
    corpus: Corpus,
    validation_corpus: Corpus,
    output_path: Path,
    *,
    step_count: int,
    learning_rate: float,
    stream_count: int,
    seed: int,
    length: int,
) -> None:
    optimizer, chains, start_time = Optimizer(network, learning_rate), [None] * CHAIN_COUNT, time.monotonic()
    for step in range(step_count + 1):
        if step % -(-step_count // REPORT_COUNT) == 0 or step == step_count:
            gains = " ".join(
                f"{gain:.2f}" for gain in validate_network(network, validation_corpus, stream_count, length)
            )
            print(f"step {step} after {time.monotonic() - start_time:.0f} s: validation gains {gains} dB", flush=True)
            save_weights(network, output_path)
            random.seed(seed * step_count + step)
            torch.manual_seed(seed * step_count + step)
        if step == step_count:
            return
        index = random.randrange(CHAIN_COUNT)
        (layout,) = random.choices(list(LAYOUT_FREQUENCIES), list(LAYOUT_FREQUENCIES.values()))
        chain = chains[index] or start_chain(network, corpus, layout, stream_count, length)
        if chain.pass_count:
            disturb_chain(chain)
        output = chain.run_pass(network)
        optimizer.minimize_loss(compute_loss(output, *chain.get_targets()), step, step_count)
        chains[index] = None if chain.pass_count >= MIN_PASS_COUNT and random.random() < STOP_PROBABILITY else chain
