"""Timecode, iXML, cues and tags, read back by wavinfo and FFmpeg."""

import struct

import av
import numpy as np
import pytest
import soundfile
from wavinfo import WavInfoReader

from nullsteer.files.containers import write_wav
from nullsteer.files.output import Destination, open_output
from nullsteer.files.pcm import PcmFormat
from nullsteer.files.recording import open_recording

START = 48_000 * 3600 * 13 + 3
IXML = f"""<?xml version="1.0" encoding="UTF-8"?><BWFXML><SCENE>12 &amp; 13</SCENE>
<FILE_UID>USSDV0001</FILE_UID><SPEED>
<FILE_SAMPLE_RATE>48000</FILE_SAMPLE_RATE><TIMESTAMP_SAMPLE_RATE>48000</TIMESTAMP_SAMPLE_RATE>
<TIMESTAMP_SAMPLES_SINCE_MIDNIGHT_HI>0</TIMESTAMP_SAMPLES_SINCE_MIDNIGHT_HI>
<TIMESTAMP_SAMPLES_SINCE_MIDNIGHT_LO>{START}</TIMESTAMP_SAMPLES_SINCE_MIDNIGHT_LO></SPEED>
<TRACK_LIST><TRACK_COUNT>2</TRACK_COUNT>
<TRACK><CHANNEL_INDEX>3</CHANNEL_INDEX><INTERLEAVE_INDEX>1</INTERLEAVE_INDEX><NAME>Zoë</NAME></TRACK>
<TRACK><CHANNEL_INDEX>4</CHANNEL_INDEX><INTERLEAVE_INDEX>2</INTERLEAVE_INDEX><NAME>Boom</NAME>
<FUNCTION>RIGHT</FUNCTION></TRACK></TRACK_LIST></BWFXML>"""


def build_chunk(name, body):
    return name + struct.pack("<I", len(body)) + body + bytes(len(body) % 2)


def write_bwf(path, samples, start=START, ixml=None):
    description = b"sSCENE=12\r\nsFILENAME=T1.WAV\r\nsTRK3=Zoe\r\nsTRK4=Boom\r\nsNOTE=wind\r\n".ljust(256, b"\0")
    origin = b"Recorder".ljust(32, b"\0") + b"USSDV0001".ljust(50, b"\0")
    bext = description + origin + struct.pack("<QH64x5h180x", start, 2, *[-2300] * 5)
    write_wav(
        path,
        PcmFormat(48_000, samples.shape[1], "s24le"),
        build_chunk(b"bext", bext) + build_chunk(b"iXML", ixml or IXML.encode()),
        [samples],
    )
    labels = build_chunk(b"labl", b"\1\0\0\0laugh\0") + build_chunk(b"ltxt", struct.pack("<II4s8x", 1, 900, b"rgn "))
    data = path.read_bytes() + build_chunk(b"cue ", struct.pack("<III4sIII", 1, 1, 3000, b"data", 0, 0, 3000))
    data += (
        build_chunk(b"LIST", b"adtl" + labels)
        + build_chunk(b"LIST", b"INFO" + build_chunk(b"INAM", b"Pilot\0"))
        + build_chunk(b"MD5 ", bytes(16))
    )
    path.write_bytes(b"RIFF" + struct.pack("<I", len(data) - 8) + data[8:])
    return path


def copy_recording(inputs, destination):
    with open_recording(inputs) as recording:
        recording.synchronize_clocks(within_file=False)
        with open_output(destination, recording, range(recording.channel_count)) as output:
            for block in recording.read_blocks():
                output.write_block(block)
    return output


@pytest.mark.parametrize("rate", [48_000, 16_000, 96_000])
def test_rewrite_chunks_preserves_timecode_cues_and_track_name(tmp_path, audio, rate):
    paths = copy_recording([write_bwf(tmp_path / "T1.WAV", audio[:-1])], Destination(tmp_path / "out", rate=rate)).paths
    for path, name, number in zip(paths, ["Zoë", "Boom"], "34", strict=True):
        info, start = WavInfoReader(path), START * rate // 48_000
        assert (info.bext.time_reference, info.bext.originator) == (start, "Recorder")
        assert info.bext.description.split() == [
            "sSCENE=12",
            f"sFILENAME={path.name}",
            f"sTRK1={name.replace('ë', 'e')}",
            "sNOTE=wind",
        ]
        assert info.bext.loudness_value == 327.67  # not known
        assert (info.ixml.scene, [*info.ixml.track_list]) == ("12 & 13", [(number, "1", name, "")])
        speed = [int(element.text) for element in info.ixml.raw_xml.find("SPEED")]
        assert speed == [rate, rate, *divmod(start, 2**32)]
        assert [*info.cues.each_cue()] == [(1, rate // 16)]
        assert (info.cues.label_and_note(1)[0], info.cues.range(1)) == ("laugh", 900 * rate // 48_000)
        assert b"MD5 " not in path.read_bytes()
        with av.open(path) as container:
            assert (container.metadata["title"], container.metadata["time_reference"]) == ("Pilot", str(start))
        assert soundfile.info(path).frames == round((len(audio) - 1) * rate / 48_000)


def test_open_output_with_keep_names_preserves_samples_and_metadata(tmp_path, audio):
    inputs = [write_bwf(tmp_path / f"Host {k}.WAV", audio[: 31_999 - k, [k]]) for k in range(2)]
    paths = copy_recording(inputs, Destination(tmp_path / "out", keep_names=True)).paths
    for input_path, output_path in zip(inputs, paths, strict=True):
        assert (output_path.name, soundfile.info(output_path).subtype) == (input_path.name, "PCM_24")
        np.testing.assert_array_equal(soundfile.read(output_path)[0], soundfile.read(input_path)[0])
        assert (WavInfoReader(output_path).bext.time_reference, [*WavInfoReader(output_path).cues.each_cue()]) == (
            START,
            [(1, 3000)],
        )


def test_rewrite_chunks_shifts_timecode_to_earliest_input(tmp_path):
    samples = np.random.default_rng(0).normal(0, 0.1, (480_000, 1))
    inputs = [write_bwf(tmp_path / "a.wav", samples[24_000:]), write_bwf(tmp_path / "b.wav", samples, 0)]
    info = WavInfoReader(*copy_recording(inputs, Destination(tmp_path / "out.wav")).paths)
    assert (info.bext.time_reference, [*info.cues.each_cue()]) == (START - 24_000, [(1, 27_000)])
    assert [track.name for track in info.ixml.track_list] == ["Zoë", "Talker 2"]


def test_open_output_preserves_tags_and_warns_of_dropped_chunks(tmp_path, audio):
    path = write_bwf(tmp_path / "T1.WAV", audio)
    for name in "a.flac", "b.ogg", "c.mp3", "d.aiff", "e.wav":
        output = copy_recording([path], Destination(path := tmp_path / name))
        assert ("timecode" in " ".join(output.warnings)) == (name == "a.flac")
        assert soundfile.SoundFile(path).title == "Pilot"


def test_rewrite_chunks_assigns_unique_id_and_parent(tmp_path, audio):
    paths = copy_recording([write_bwf(tmp_path / "T1.WAV", audio)], Destination(tmp_path / "out")).paths
    infos = [WavInfoReader(path) for path in paths]
    uids = [info.ixml.raw_xml.findtext("FILE_UID") for info in infos]
    assert len({*uids, "USSDV0001", "", None}) == 5
    assert [info.bext.originator_ref for info in infos] == uids
    for info in infos:
        assert [element.text for element in info.ixml.raw_xml.find("HISTORY")] == ["USSDV0001", "T1.WAV"]


@pytest.mark.parametrize(
    ("scene", "expected"),
    [
        (b"Q&A & R&amp;B", "Q&A & R&B"),
        (b"take <3, a < b", "take <3, a < b"),
        (b"one\x0btwo", "one two"),
        (b"Caf\xe9", "Caf\ufffd"),
    ],
)
def test_rewrite_chunks_repairs_unescaped_ixml(tmp_path, audio, scene, expected):
    ixml = IXML.encode().replace(b"12 &amp; 13", scene) + b"\0stale bytes"
    output = copy_recording([write_bwf(tmp_path / "T1.WAV", audio, ixml=ixml)], Destination(tmp_path / "out"))
    for path, name in zip(output.paths, ["Zoë", "Boom"], strict=True):
        info = WavInfoReader(path).ixml
        assert (info.scene, [track.name for track in info.track_list], output.warnings) == (expected, [name], [])


def test_rewrite_chunks_omits_truncated_ixml_with_warning(tmp_path, audio):
    output = copy_recording(
        [write_bwf(tmp_path / "T1.WAV", audio, ixml=IXML.encode()[:-20])], Destination(tmp_path / "out")
    )
    info = WavInfoReader(output.paths[0])
    assert (info.ixml, info.bext.time_reference) == (None, START) and "not valid XML" in output.warnings[0]
