"""An exported library in PipeWire, with the configuration that docs/virtual-microphone.md gives."""

import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from live.rigs import NULLSTEER, RATE, PipeWireRig, estimate_lag, make_speech, wait_until
from scenes import load_double_talk

PAGE = Path(__file__).parents[2] / "docs/virtual-microphone.md"


def get_correlation(recorded, talker):
    """Return the median over half seconds, since a loaded machine drops samples."""
    correlations = []
    for chunk in recorded.reshape(-1, RATE // 2):
        excerpt = talker[estimate_lag(talker, chunk) :][: len(chunk)]
        correlations.append(chunk[: len(excerpt)] @ excerpt / (np.linalg.norm(chunk) * np.linalg.norm(excerpt) + 1e-12))
    return np.median(correlations)


def test_filter_chain_makes_a_virtual_microphone_of_one_talker(tmp_path):
    subprocess.run([NULLSTEER, "export", "-o", tmp_path, "--talker", "1"], check=True)
    configuration = re.search(r"```\n(context\.modules.*?)```", PAGE.read_text(), re.DOTALL)[1]
    configuration = configuration.replace("/opt/nullsteer", str(tmp_path))
    configuration = configuration.replace('"PAIR"', '"room" stream.capture.sink = true')
    with tempfile.TemporaryDirectory() as directory, PipeWireRig(Path(directory)) as rig:
        (path := rig.directory / "pipewire/pipewire.conf.d/nullsteer.conf").parent.mkdir(parents=True)
        path.write_text(configuration)
        rig.start_server()
        wait_until(lambda: "talker" in rig.run_command("pactl", "list", "short", "sources").stdout, 30)
        rig.play_audio(make_speech(12))
        recorded = rig.record_audio("talker", 6)[2 * RATE :, 0]
    _, references, rate = load_double_talk()
    talkers = np.fft.irfft(np.fft.rfft(references, axis=0), len(references) * RATE // rate, axis=0)
    first, second = (get_correlation(recorded, talker) for talker in talkers.T)
    print(first, second)
    assert max(first, second) > 2 * min(first, second)
