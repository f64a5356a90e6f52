"""The causal network's training, at the smallest sizes."""

import pytest
from scenes import load_double_talk

torch = pytest.importorskip("torch")

from training.corpus import AudioPool, Corpus  # noqa: E402
from training.live.assignment import Assignment  # noqa: E402
from training.live.graphs import Queue  # noqa: E402
from training.live.network import LiveNetwork  # noqa: E402
from training.live.rollout import CHUNK_LENGTH, Rollout  # noqa: E402
from training.live.scenes import Layout, generate_streams  # noqa: E402
from training.live.train import Cursor, Sizes, Trainer  # noqa: E402

PAIR = Layout(talker_count=2, mic_count=2, slot_count=2)


def test_assignment_starts_from_sides_and_resists_a_swap():
    torch.manual_seed(0)
    images = torch.randn(1, 1, 2, CHUNK_LENGTH).expand(1, 2, 2, CHUNK_LENGTH)
    assignment, sides, talkers = Assignment(PAIR, images), torch.tensor([[0.8, -0.8]]), images[:, 0]
    undecided = talkers.mean(1, keepdim=True).expand(talkers.shape)
    assert torch.equal(assignment.compute_targets(undecided, images, sides), talkers.flip(1))
    for _ in range(20):
        targets = assignment.compute_targets(talkers, images, sides)
    assert torch.equal(targets, talkers)
    assert torch.equal(assignment.compute_targets(talkers.flip(1), images, sides), talkers)


def test_trainer_reduces_loss_on_a_rollout():
    torch.manual_seed(0)
    voices = torch.tensor(load_double_talk()[1].T.copy())
    lengths = torch.full((2,), voices.shape[1])
    pool = AudioPool((voices / voices.std()).flatten(), lengths.cumsum(0) - lengths, lengths, torch.ones(2))
    network, streams = LiveNetwork(), generate_streams(Corpus(pool, pool, pool), PAIR, scene_count=1, length=2**17)
    rollout = Rollout(network, PAIR, 0, streams, forcing=1.0)
    for _ in range(rollout.chunk_count):
        rollout.run_chunk()
    trainer, losses = Trainer(network, Sizes(stream_count=2, window_steps=32), Queue(use_graphs=False)), []
    for _ in range(30):
        trainer.loss.zero_()
        trainer.run_step(Cursor(rollout.get_recording(), slice(2), network.create_state(2), chunk_index=44), 0.05)
        losses.append(float(trainer.loss))
    assert 0 < losses[-1] < 0.95 * losses[0]
