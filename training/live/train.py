"""On-policy training: new rollouts replace old ones in a pool, and the optimiser takes their windows in order."""

import random
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from training.corpus import Corpus
from training.live.graphs import Queue, ReplayableOptimizer
from training.live.loss import compute_loss
from training.live.network import FRAME_LENGTH, MODES, LiveNetwork, get_windows
from training.live.rollout import CHUNK_LENGTH, PADDING, Recording, Rollout
from training.live.scenes import Layout, generate_streams
from training.network import get_peer_matrix, save_weights

LAYOUT_FREQUENCIES = {
    Layout(talker_count=2, mic_count=2, slot_count=2): 40,
    Layout(talker_count=1, mic_count=2, slot_count=2): 7,
    Layout(talker_count=1, mic_count=2, slot_count=1): 4,
    Layout(talker_count=2, mic_count=2, slot_count=1): 1,
    Layout(talker_count=3, mic_count=2, slot_count=2): 1,
    Layout(talker_count=3, mic_count=2, slot_count=3): 6,
    Layout(talker_count=4, mic_count=2, slot_count=4): 4,
    Layout(talker_count=1, mic_count=1, slot_count=1): 5,
    Layout(talker_count=1, mic_count=1, slot_count=2): 1,
    Layout(talker_count=3, mic_count=3, slot_count=3): 4,
    Layout(talker_count=1, mic_count=4, slot_count=1): 2,
    Layout(talker_count=1, mic_count=4, slot_count=2): 2,
    Layout(talker_count=1, mic_count=4, slot_count=4): 2,
    Layout(talker_count=2, mic_count=4, slot_count=2): 5,
    Layout(talker_count=2, mic_count=4, slot_count=4): 2,
    Layout(talker_count=3, mic_count=4, slot_count=3): 1,
    Layout(talker_count=2, mic_count=6, slot_count=2): 2,
    Layout(talker_count=2, mic_count=2, slot_count=2, close_miked=True): 5,
    Layout(talker_count=3, mic_count=3, slot_count=3, close_miked=True): 2,
    Layout(talker_count=4, mic_count=4, slot_count=4, close_miked=True): 4,
    Layout(talker_count=6, mic_count=6, slot_count=6, close_miked=True): 2,
}
MODE_FREQUENCIES = {0: 13, 1: 2, 2: 2}
WARM_UP_STEPS = 200
DECAY_FRACTION = 0.8  # of the training time
FORCING_FRACTION = 0.15  # of the training time, in which teacher forcing fades out
STALE_STATE_PROBABILITY = 0.3  # that a recording starts from its own final recurrent state, which must not be a clock
REPORT_SECONDS = 30


class Sizes(NamedTuple):
    stream_count: int = 48  # in an optimiser step; a multiple of every slot count
    window_steps: int = 256  # of the network, in an optimiser step
    stream_length: int = 2**18  # samples
    batches_per_rollout: int = 3
    steps_per_rollout: int = 80
    pool_size: int = 9  # rollouts


@dataclass
class Cursor:
    """The progress of one batch of streams through a recording."""

    recording: Recording
    streams: slice
    state: Tensor
    chunk_index: int = 0


def cycle_evenly[Key](frequencies: dict[Key, int]) -> Iterator[Key]:
    counts: Counter[Key] = Counter()
    while True:
        key = min(frequencies, key=lambda key: (counts[key] + 0.5) / frequencies[key] + 0.03 * random.random())
        counts[key] += 1
        yield key


class Trainer:
    """Copies each window into the same tensors, so that one graph for each mode serves all steps."""

    def __init__(self, network: LiveNetwork, sizes: Sizes, queue: Queue) -> None:
        self.network, self.sizes, self.queue = network, sizes, queue
        self.optimizer, self.step_count = ReplayableOptimizer(network), 0
        self.state, self.peers = network.create_state(sizes.stream_count), get_peer_matrix(sizes.stream_count, 1)
        self.peer_matrices = {k: get_peer_matrix(sizes.stream_count // k, k) for k in (1, 2, 3, 4, 6)}
        self.levels, self.loss = torch.zeros(sizes.stream_count), torch.zeros(())
        self.windows = [get_windows(mode.hop) for mode in MODES]
        self.inputs: dict[int, tuple[Tensor, Tensor]] = {}
        self.steps: dict[int, Callable[[], None]] = {}

    def _minimize_loss(self, mode_index: int) -> None:
        features, signals = self.inputs[mode_index]
        gains = self.network(features.flatten(1, 2), self.state, self.peers, mode_index)
        loss = compute_loss(gains, signals, self.levels, MODES[mode_index], self.windows[mode_index])
        self.optimizer.apply_gradient(loss)
        self.loss.lerp_(loss.detach().nan_to_num(), 0.002)

    def run_step(self, cursor: Cursor, learning_rate: float) -> None:
        recording, start = cursor.recording, cursor.chunk_index
        index, mode = recording.mode_index, MODES[recording.mode_index]
        stop = start + self.sizes.window_steps * mode.step // CHUNK_LENGTH
        span = slice(PADDING + start * CHUNK_LENGTH - FRAME_LENGTH + mode.hop, PADDING + stop * CHUNK_LENGTH)
        window = (
            recording.features[start:stop, cursor.streams].transpose(0, 1),
            recording.signals[:, cursor.streams, span],
        )
        with self.queue.select_stream():
            if index not in self.inputs:
                self.inputs[index] = window[0].new_empty(window[0].shape), window[1].new_empty(window[1].shape)
            for buffer, values in zip(self.inputs[index], window, strict=True):
                buffer.copy_(values)
            self.state.copy_(cursor.state)
            self.levels.copy_(recording.levels[cursor.streams])
            self.peers.copy_(self.peer_matrices[recording.layout.slot_count])
            self.step_count += 1
            self.optimizer.rate.fill_(learning_rate * min(self.step_count / WARM_UP_STEPS, 1))
            if index in self.steps:
                self.steps[index]()
            else:
                self.steps[index] = self.queue.run_and_capture(lambda: self._minimize_loss(index))
            cursor.chunk_index = stop % len(recording.features)
            cursor.state.copy_(self.state)
            if cursor.chunk_index == 0 and random.random() > STALE_STATE_PROBABILITY:
                cursor.state.zero_()


def train_live(
    network: LiveNetwork,
    corpus: Corpus,
    output_path: Path,
    *,
    seconds: float,
    learning_rate: float,
    forcing: float,
    sizes: Sizes,
    use_graphs: bool,
) -> None:
    """Every rollout is of new scenes, so the gains that are reported are those of the closed loop on unseen audio."""
    rollout_queue, training_queue = Queue(use_graphs), Queue(use_graphs)
    trainer = Trainer(network, sizes, training_queue)
    cursors = deque[Cursor](maxlen=sizes.pool_size * sizes.batches_per_rollout)
    layouts, mode_indices = cycle_evenly(LAYOUT_FREQUENCIES), cycle_evenly(MODE_FREQUENCIES)
    start_time = report_time = time.monotonic()
    gains: dict[Layout, list[Tensor]] = {}
    progress, stream_count = 0.0, sizes.stream_count * sizes.batches_per_rollout

    def run_steps(count: int) -> None:
        for _ in range(count if cursors else 0):
            trainer.run_step(random.choice(cursors), learning_rate * min(1, (1 - progress) / DECAY_FRACTION + 0.005))

    if use_graphs:
        torch.cuda.synchronize()
    while progress < 1:
        layout, mode_index, early_count = next(layouts), next(mode_indices), sizes.steps_per_rollout // 3
        run_steps(early_count)  # they run while the scenes are generated
        with rollout_queue.select_stream(), torch.compiler.set_stance("force_eager"):
            streams = generate_streams(corpus, layout, stream_count // layout.slot_count, sizes.stream_length)
            rollout = Rollout(network, layout, mode_index, streams, forcing * max(1 - progress / FORCING_FRACTION, 0))
            run_chunk = rollout_queue.run_and_capture(rollout.run_chunk)
        for _ in range(1, rollout.chunk_count):
            with rollout_queue.select_stream(), torch.compiler.set_stance("force_eager"):
                run_chunk()
            run_steps(int(random.random() * rollout.chunk_count < sizes.steps_per_rollout - early_count))
        with rollout_queue.select_stream():
            recording, rollout_gains = rollout.get_recording(), rollout.measure_gains().cpu()
            new_cursors = [
                Cursor(recording, slice(first, first + sizes.stream_count), network.create_state(sizes.stream_count))
                for first in range(0, stream_count, sizes.stream_count)
            ]
        rollout_queue.wait_until_idle()
        training_queue.wait_until_idle()
        if rollout_gains.isfinite().all():
            cursors.extend(new_cursors)
        gains.setdefault(layout, []).append(rollout_gains)
        del rollout, run_chunk, streams
        progress = (time.monotonic() - start_time) / seconds
        if time.monotonic() - report_time > REPORT_SECONDS or progress >= 1:
            means = {layout: torch.stack(values).mean(0).tolist() for layout, values in sorted(gains.items())}
            rows = (
                "{}{}{}{}".format(*key[:3], "c" * key[3]) + " {:.1f}>{:.1f}".format(*mean)
                for key, mean in means.items()
            )
            print(f"{progress:.0%}, step {trainer.step_count}, loss {trainer.loss:.3f}:", ", ".join(rows), flush=True)
            save_weights(network, output_path)
            report_time, gains = time.monotonic(), {}
