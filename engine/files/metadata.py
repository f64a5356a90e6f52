"""Rewriting a WAV file's timecode, iXML, cues and tags for its outputs. soundfile and PyAV write only the tags.

The layouts are those of EBU Tech 3285 (bext), the iXML specification, and RIFF's cue and adtl chunks.
"""

import re
import struct
import unicodedata
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import takewhile
from mmap import mmap
from typing import NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement
from xml.sax.saxutils import escape

from nullsteer.files import wav
from nullsteer.files.pcm import PcmFormat
from nullsteer.files.source import Source

WAV_ONLY_CHUNKS = {b"bext", b"iXML", b"cue "}
# Any other chunk may hold peaks, checksums or a channel layout, which separation invalidates.
PRESERVED_CHUNKS = {*WAV_ONLY_CHUNKS, b"LIST", b"list", b"id3 ", b"ID3 ", b"_PMX", b"cart"}
MAX_CHUNK_BYTES = 2**25
BEXT_BYTES = 602
DESCRIPTION = slice(0, 256)
ORIGIN = slice(256, 338)  # the originator, its reference, and the date and time
ORIGINATOR_REFERENCE = slice(288, 320)
TIMECODE = slice(338, 346)
VERSION = slice(346, 348)
UMID = slice(348, 412)
LOUDNESS = slice(412, 422)
UNKNOWN_LOUDNESS = b"\xff\x7f" * 5
TRACK_LINE = re.compile(rb"[a-z]TRK\d+=.*\n?")
# Recorders copy typed text into iXML unescaped: an & that starts no entity, or a < that starts no tag.
UNESCAPED_MARKUP = re.compile(r"&(?!(?:amp|lt|gt|quot|apos|#\d+|#x[\da-fA-F]+);)|<(?![!?]|/?[A-Za-z_][^<>]*>)")
CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")
XML_PADDING = b"\0 \t\r\n"
TIMESTAMP_PATHS = ("SPEED/TIMESTAMP_SAMPLES_SINCE_MIDNIGHT_HI", "SPEED/TIMESTAMP_SAMPLES_SINCE_MIDNIGHT_LO")
SYNC_POINT_PATHS = ("SYNC_POINT_HIGH", "SYNC_POINT_LOW")
CUE = struct.Struct("<I I 12s I")  # ID, position, location of the chunk, sample offset
UINT32 = struct.Struct("<I")


class OutputDescription(NamedTuple):
    """The properties of an output that its metadata must reflect."""

    name: str
    pcm: PcmFormat
    source: Source
    offset_frames: int  # output frames before the source's first frame
    tracks: Sequence[tuple[int | None, str]]  # per channel: its reference channel in the source, and a default name

    def convert_length(self, frame_count: int) -> int:
        return round(frame_count * self.pcm.rate / self.source.rate)

    def convert_position(self, frame_index: int) -> int:
        return self.convert_length(frame_index) + self.offset_frames

    def convert_timecode(self, timecode: int) -> int:
        modulus = 86_400 * self.pcm.rate if self.offset_frames else 2**64
        return (self.convert_length(timecode) - self.offset_frames) % modulus


def read_chunks(data: mmap, audio_range: range) -> list[tuple[bytes, bytes]]:
    """Return the name and the body of each preserved chunk before and after the bytes `audio_range`."""
    leading = takewhile(lambda chunk: chunk[0] != b"data", wav.iterate_chunks(data, wav.SIGNATURE_BYTES))
    return [
        (name, data[body.start : body.stop])
        for name, body in [*leading, *wav.iterate_chunks(data, audio_range.stop)]
        if name in PRESERVED_CHUNKS and body.stop <= len(data) and len(body) <= MAX_CHUNK_BYTES
    ]


def have_same_timecode(first: Source, second: Source) -> bool:
    """A timecode of 0 may be unset: then the originator, the origination time and the length must also be equal."""
    bext, other = (dict(source.chunks).get(b"bext", b"") for source in (first, second))
    if first is second or len(bext) < TIMECODE.stop or (first.rate, bext[TIMECODE]) != (second.rate, other[TIMECODE]):
        return False
    return any(bext[TIMECODE]) or (bext[ORIGIN] == other[ORIGIN] and first.frame_count == second.frame_count)


def has_invalid_ixml(source: Source) -> bool:
    """Return whether `rewrite_chunks` omits an iXML chunk that is not empty."""
    return bool(dict(source.chunks).get(b"iXML", b"").strip(XML_PADDING)) and _parse_ixml(source) is None


def rewrite_chunks(output: OutputDescription) -> bytes:
    """Return the chunks of `output.source`, serialized for `output`."""
    ixml, serialized = _parse_ixml(output.source), b""
    track_list, file_uid = _build_track_list(ixml, output), uuid.uuid4().hex.upper()
    for name, body in output.source.chunks:
        if name == b"bext":
            body = _rewrite_bext(body, output, track_list, file_uid)
        elif name == b"iXML":
            if ixml is None:
                continue
            body = _rewrite_ixml(ixml, output, track_list, file_uid)
        elif name == b"cue ":
            body = _rewrite_cues(bytearray(body), output)
        elif name.upper() == b"LIST" and body.startswith(b"adtl"):
            name, body = b"LIST", _rewrite_regions(body, output)
        serialized += wav.build_chunk(name, body)
    return serialized


def _rewrite_bext(body: bytes, output: OutputDescription, track_list: Element, file_uid: str) -> bytes:
    bext = bytearray(body[:BEXT_BYTES].ljust(BEXT_BYTES, b"\0"))
    text = re.sub(rb"(?<=FILENAME=)[^\r\n]*", lambda _: _encode_ascii(output.name), body[DESCRIPTION].split(b"\0")[0])
    if match := TRACK_LINE.search(text):
        names = enumerate(track_list.iter("NAME"), 1)
        lines = "".join(f"{match[0][:1].decode()}TRK{number}={name.text}\r\n" for number, name in names)
        text = text[: match.start()] + _encode_ascii(lines) + TRACK_LINE.sub(b"", text[match.start() :])
    bext[DESCRIPTION] = text.ljust(DESCRIPTION.stop, b"\0")[DESCRIPTION]
    bext[TIMECODE] = output.convert_timecode(int.from_bytes(bext[TIMECODE], "little")).to_bytes(8, "little")
    bext[UMID] = bytes(len(bext[UMID]))  # it identifies the original's samples
    if any(bext[ORIGINATOR_REFERENCE]):  # unique to each file
        bext[ORIGINATOR_REFERENCE] = file_uid.encode()
    if int.from_bytes(bext[VERSION], "little") >= 2:
        bext[LOUDNESS] = UNKNOWN_LOUDNESS
    mode = "mono" if output.pcm.channel_count == 1 else "multitrack"
    history = body[BEXT_BYTES:].split(b"\0")[0].rstrip().splitlines()
    history.append(f"A=PCM,F={output.pcm.rate},W={output.pcm.bit_depth},M={mode},T=nullsteer".encode())
    bext += b"".join(line + b"\r\n" for line in history)
    return bytes(bext) + bytes(len(bext) % 2)


def _encode_ascii(text: str) -> bytes:
    """Encode as ASCII, which bext requires. Diacritics are dropped."""
    letters = (letter for letter in unicodedata.normalize("NFKD", text) if not unicodedata.combining(letter))
    return "".join(letters).encode("ascii", "replace")


def _parse_ixml(source: Source) -> Element | None:
    """Return None if there is no iXML chunk, or if it is not XML even with its text escaped."""
    body = dict(source.chunks).get(b"iXML", b"").strip(XML_PADDING).partition(b"\0")[0]
    text = CONTROL_CHARACTER.sub(" ", body.decode("utf-8-sig", "replace"))
    for document in body, UNESCAPED_MARKUP.sub(lambda match: escape(match[0]), text):
        with suppress(ElementTree.ParseError, LookupError, ValueError):
            return ElementTree.fromstring(document)
    return None


def _build_track_list(ixml: Element | None, output: OutputDescription) -> Element:
    """Keep each microphone's name and index, but not its FUNCTION: an output is not left, right, mid or side."""
    listed = enumerate([] if ixml is None else ixml.findall("TRACK_LIST/TRACK"), 1)
    originals: dict[int | None, Element] = {_read_integer(t, "INTERLEAVE_INDEX", k) - 1: t for k, t in listed}
    track_list = Element("TRACK_LIST")
    SubElement(track_list, "TRACK_COUNT").text = str(len(output.tracks))
    for number, (channel, default_name) in enumerate(output.tracks, 1):
        original, track = originals.get(channel, Element("TRACK")), SubElement(track_list, "TRACK")
        SubElement(track, "CHANNEL_INDEX").text = str(_read_integer(original, "CHANNEL_INDEX", number))
        SubElement(track, "INTERLEAVE_INDEX").text = str(number)
        SubElement(track, "NAME").text = original.findtext("NAME") or default_name
    return track_list


def _rewrite_ixml(root: Element, output: OutputDescription, track_list: Element, file_uid: str) -> bytes:
    # BEXT duplicates a chunk, and FILE_SET lists the inputs.
    root[:] = [child for child in root if child.tag not in ("LOUDNESS", "BEXT", "TRACK_LIST", "FILE_SET")]
    root.append(track_list)
    if parent_uid := root.findtext("FILE_UID"):
        history = _get_or_add_child(root, "HISTORY")
        _get_or_add_child(history, "PARENT_UID").text = parent_uid
        _get_or_add_child(history, "PARENT_FILENAME")
    _convert_integer(root, TIMESTAMP_PATHS, lambda timecode: timecode and output.convert_timecode(timecode))
    _convert_integer(root, ["SPEED/TIMESTAMP_SAMPLE_RATE"], output.convert_length)
    for point in root.findall("SYNC_POINT_LIST/SYNC_POINT"):
        is_absolute = point.findtext("SYNC_POINT_TYPE") == "ABSOLUTE"
        _convert_integer(point, SYNC_POINT_PATHS, output.convert_length if is_absolute else output.convert_position)
        _convert_integer(point, ["SYNC_POINT_EVENT_DURATION"], output.convert_length)
    _set_text(root, "SPEED/FILE_SAMPLE_RATE", output.pcm.rate)
    _set_text(root, "SPEED/AUDIO_BIT_DEPTH", output.pcm.bit_depth)
    _set_text(root, "HISTORY/CURRENT_FILENAME", output.name)
    _set_text(root, "HISTORY/PARENT_FILENAME", output.source.path.name)
    _set_text(root, "FILE_UID", file_uid)
    return ElementTree.tostring(root, "UTF-8", xml_declaration=True)


def _get_or_add_child(parent: Element, tag: str) -> Element:
    return SubElement(parent, tag) if (child := parent.find(tag)) is None else child


def _read_integer(parent: Element, path: str, default: int = 0) -> int:
    text = parent.findtext(path, "").strip()
    return int(text) if text.isdecimal() and len(text) <= 20 else default


def _convert_integer(parent: Element, paths: Sequence[str], convert: Callable[[int], int]) -> None:
    """Apply `convert` to the integer whose 32-bit words are at `paths`, most significant first."""
    shifts = {path: 32 * index for index, path in enumerate(reversed(paths))}
    value = sum(_read_integer(parent, path) << shift for path, shift in shifts.items())
    if (converted := convert(value)) != value:
        for path, shift in shifts.items():
            _set_text(parent, path, (converted >> shift) % 2**32)


def _set_text(parent: Element, path: str, value: int | str) -> None:
    for element in parent.findall(path):
        element.text = "".join(filter(str.isprintable, str(value)))


def _rewrite_cues(body: bytearray, output: OutputDescription) -> bytes:
    for start in range(UINT32.size, len(body) - CUE.size + 1, CUE.size):
        cue_id, position, location, offset = CUE.unpack_from(body, start)
        position, offset = (min(output.convert_position(index), 2**32 - 1) for index in (position, offset))
        CUE.pack_into(body, start, cue_id, position, location, offset)
    return bytes(body)


def _rewrite_regions(body: bytes, output: OutputDescription) -> bytes:
    """Scale the region lengths, which ltxt chunks store after the cue's ID."""
    regions = bytearray(body)
    for name, span in wav.iterate_chunks(body, len(b"adtl")):
        if name == b"ltxt" and (start := span.start + UINT32.size) + UINT32.size <= len(body):
            UINT32.pack_into(regions, start, min(output.convert_length(*UINT32.unpack_from(body, start)), 2**32 - 1))
    return bytes(regions)
