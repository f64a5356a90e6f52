import numpy as np
import pytest

from nullsteer.api.annotations import Segmenter, open_directions_file, open_labels_file
from nullsteer.errors import SettingsError
from nullsteer.graph.chunk import OutputChunk
from nullsteer.kernels.dsp.geometry import delay_to_degrees

RATE = 100
TIMES = np.array([0, 0.5, 1, 1.5])
DELAYS = np.array([[0, np.nan], [0.5, np.nan], [-0.5, 2], [-0.5, 2]], np.float32) / 1000
ACTIVE = np.array([[0, 0], [1, 0], [1, 1], [0, 1]], bool)
CHUNKS = [
    OutputChunk(
        np.zeros((50 * len(TIMES[part]), 2), np.float32),
        TIMES[part],
        DELAYS[part],
        delay_to_degrees(DELAYS[part], 0.343),
        ACTIVE[part],
        ~ACTIVE[part],
    )
    for part in (slice(0, 2), slice(2, 2), slice(2, 4))
]


def write_chunks(context):
    with context as write:
        for chunk in CHUNKS:
            write(chunk)


def test_segmenter_converts_activity_to_segments():
    segmenter = Segmenter()
    segmenter.add_activity(TIMES, ACTIVE)
    assert segmenter.get_segments(2) == [(0.5, 1.5, 0), (1, 2, 1)]


@pytest.mark.parametrize(
    ("has_geometry", "lines"),
    [
        (
            False,
            ["seconds,talker1_delay_ms,talker2_delay_ms", "0.000,0.0000,", "0.500,0.5000,", "1.000,-0.5000,2.0000"],
        ),
        (
            True,
            [
                "seconds,talker1_delay_ms,talker1_degrees,talker2_delay_ms,talker2_degrees",
                "0.000,0.0000,0.0,,",
                "0.500,0.5000,30.0,,",
                "1.000,-0.5000,-30.0,2.0000,90.0",
            ],
        ),
    ],
)
def test_open_directions_file_writes_csv(tmp_path, has_geometry, lines):
    write_chunks(open_directions_file(tmp_path / "where.csv", 2, has_geometry, False))
    assert (tmp_path / "where.csv").read_text().splitlines()[:-1] == lines


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("who.TXT", "0.500\t1.500\ttalker1\n1.000\t2.000\ttalker2\n"),
        (
            "who.rttm",
            "SPEAKER my_talk 1 0.500 1.000 <NA> <NA> talker1 <NA> <NA>\n"
            "SPEAKER my_talk 1 1.000 1.000 <NA> <NA> talker2 <NA> <NA>\n",
        ),
    ],
)
def test_open_labels_file_writes_rttm_and_audacity_formats(tmp_path, name, text):
    write_chunks(open_labels_file(tmp_path / name, "my talk", RATE, False))
    assert (tmp_path / name).read_text() == text


def test_open_labels_file_rejects_unknown_extension(tmp_path):
    with pytest.raises(SettingsError, match=r"\.rttm"):
        write_chunks(open_labels_file(tmp_path / "who.srt", "talk", RATE, False))
