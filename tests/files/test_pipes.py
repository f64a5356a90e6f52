import io
import os
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
from numpy.testing import assert_array_equal

from nullsteer.errors import InputError, OutputError
from nullsteer.files import wav
from nullsteer.files.pcm import PcmFormat, encode_pcm
from nullsteer.files.pipe import open_pipe
from nullsteer.files.recording import open_recording

PCM = PcmFormat(16_000, 2, "s24le")
COPY = """
from pathlib import Path
from nullsteer.files.output import Destination, open_output
from nullsteer.files.pcm import PcmFormat
from nullsteer.files.recording import open_recording
with open_recording([Path("-")], raw={raw}) as recording, open_output(Destination(None), recording, [0, 1]) as output:
    for block in recording.read_blocks():
        output.write_block(block)
"""


@pytest.fixture
def pipe():
    """Yield a pipe's read path, write path, reader and writer."""
    if sys.platform == "win32":
        pytest.skip("Windows has no /dev/fd")
    with (reader := io.FileIO((ends := os.pipe())[0])), (writer := io.FileIO(ends[1], "w")):
        yield Path(f"/dev/fd/{ends[0]}"), Path(f"/dev/fd/{ends[1]}"), reader, writer


def build_header(size):
    return (
        b"RIFF"
        + struct.pack("<I", min(size + 36, 2**32 - 1))
        + wav.build_stream_header(PCM)[8:-4]
        + struct.pack("<I", size)
    )


@pytest.mark.parametrize(
    "wrap_data",
    [
        pytest.param(lambda data: build_header(0xFFFFFFFF) + data, id="unknown length"),
        pytest.param(lambda data: build_header(0) + data, id="no length"),
        pytest.param(lambda data: build_header(1000) + data, id="outlasts its length"),
        pytest.param(lambda data: build_header(len(data)) + data + b"LIST\4\0\0\0INFO", id="metadata"),
        pytest.param(lambda data: build_header(602) + data[:602] + build_header(2**31) + data[600:], id="starts anew"),
    ],
)
def test_read_blocks_reads_piped_wav_regardless_of_declared_size(pipe, audio, wrap_data):
    path, _, _, writer = pipe
    writer.write(wrap_data(encode_pcm(audio[:1000], "s24le")))
    with open_recording([path]) as recording:
        writer.close()
        assert recording.frame_count is None
        assert_array_equal(np.concatenate(list(recording.read_blocks())), audio[:1000])
    assert (recording.rate, recording.frame_count, recording.subtype) == (16_000, 1000, "PCM_24")


def test_read_blocks_yields_each_complete_frame_immediately(pipe, audio):
    path, _, _, writer = pipe
    data = encode_pcm(audio[:3], "s24le")
    with open_recording([path], raw=PCM) as recording:
        blocks = recording.read_blocks()
        writer.write(data[:8])
        assert_array_equal(next(blocks), audio[:1])
        writer.write(data[8:])
        assert_array_equal(next(blocks), audio[1:3])


def test_open_recording_suggests_raw_flags_for_headerless_pipe(pipe, read_recording):
    path, _, _, writer = pipe
    writer.write(bytes(100))
    with pytest.raises(InputError, match="--raw s16le --rate"):
        read_recording(path)


@pytest.mark.parametrize(("raw", "header_bytes"), [(None, wav.build_stream_header(PCM)), (PCM, b"")])
def test_open_output_writes_stdout_in_format_of_stdin(audio, raw, header_bytes):
    data = header_bytes + encode_pcm(audio, "s24le")
    command = [sys.executable, "-c", COPY.format(raw=raw)]
    assert subprocess.run(command, input=data, capture_output=True, check=True).stdout == data


def test_open_pipe_writes_immediately_and_counts_clipped_samples(pipe):
    _, path, reader, _ = pipe
    with open_pipe(PcmFormat(8000, 2), False, path) as output:
        output.write_block(np.array([[0.5, 3], [-2, -1]], np.float32))
        samples, rate = soundfile.read(io.BytesIO(reader.read(1000)), dtype="int16")
    assert (samples.tolist(), rate) == ([[16384, 32767], [-32768, -32768]], 8000)
    assert output.warnings[0].startswith("2 samples")


def test_open_pipe_raises_when_reader_closes(pipe, audio):
    _, path, reader, _ = pipe
    with open_pipe(PCM, True, path) as output, pytest.raises(OutputError, match="has stopped"):
        reader.close()
        output.write_block(audio)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_open_pipe_rejects_terminal():
    controller, terminal = os.openpty()
    with (
        io.FileIO(controller),
        io.FileIO(terminal),
        pytest.raises(OutputError, match="terminal"),
        open_pipe(PCM, False, Path(os.ttyname(terminal))),
    ):
        pass


def test_open_output_rejects_stdout_redirected_to_input(wav_path):
    before = wav_path.read_bytes()
    with wav_path.open("rb") as source, wav_path.open("ab") as target:
        command = [sys.executable, "-c", COPY.format(raw=None)]
        result = subprocess.run(command, stdin=source, stdout=target, stderr=subprocess.PIPE, text=True)
    assert "redirected into the input" in result.stderr
    assert wav_path.read_bytes() == before
