"""The offline training on a corpus of the bundled voices, for a few short steps."""

import hashlib
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from nullsteer import sounds

torch = __import__("torch") if os.environ.get("CI") else pytest.importorskip("torch", reason="needs the extra training")
from training import offline  # noqa: E402
from training.corpus import load_corpus  # noqa: E402
from training.loss import assign_talkers  # noqa: E402
from training.offline_network import OfflineNetwork  # noqa: E402


@pytest.fixture
def manifest_path(tmp_path):
    lines = ["path,split,sha256"]
    for directory, voice in zip(["speech", "vocal", "noise"], sounds.VOICES.values(), strict=True):
        (tmp_path / directory).mkdir()
        shutil.copy(voice, tmp_path / directory)
        lines.append(f"{directory}/{voice.name},training,{hashlib.sha256(voice.read_bytes()).hexdigest()}")
    (path := tmp_path / "corpus.csv").write_text("\n".join(lines))
    return path


def test_train_offline_repeats_from_its_seed(manifest_path, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(offline, "VALIDATION_LAYOUTS", [offline.Layout(2, 2, 2)])
    monkeypatch.setattr(offline, "VALIDATION_PASS_COUNT", 1)
    corpus, results = load_corpus(tmp_path, "training", manifest_path), []
    for seed in 1, 1, 2:
        torch.manual_seed(0)
        options = {"step_count": 1, "learning_rate": 0.1, "stream_count": 2, "seed": seed, "length": 2**15}
        offline.train_offline(OfflineNetwork(), corpus, corpus, tmp_path / "weights.npz", **options)
        with np.load(tmp_path / "weights.npz") as arrays:
            results.append(arrays["bin_input.weight"])
    np.testing.assert_array_equal(results[0], results[1])
    assert np.isfinite(results).all() and not np.array_equal(results[0], results[2])
    assert "validation gains" in capsys.readouterr().out


def test_load_corpus_refuses_a_changed_file(manifest_path, tmp_path):
    next(tmp_path.glob("speech/*")).write_bytes(b"other")
    with pytest.raises(ValueError, match="checksum"):
        load_corpus(tmp_path, "training", manifest_path)


def test_assign_talkers_gives_every_talker_a_slot():
    voices = torch.randn(3, 4000, generator=torch.Generator().manual_seed(0))
    estimate, images = torch.stack([voices[2], voices[0] + voices[1]])[None], voices.expand(1, 2, 3, -1)
    assignment = assign_talkers(estimate, images, images.sum(2), permute=True)
    assert assignment[0].tolist() == [[0, 0, 1], [1, 1, 0]]


def test_training_does_not_import_the_engine():
    sources = [*Path(offline.__file__).parent.rglob("*.py")]
    assert sources and not any(re.search(r"(import|from) nullsteer", path.read_text()) for path in sources)
