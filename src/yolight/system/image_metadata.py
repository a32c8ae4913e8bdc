"""Lossless removal of metadata from encoded images.

A location can be in EXIF, XMP, IPTC, a comment, a maker note or an embedded image or video, so
each format has an allowlist of the segments that decoding needs, and everything else is dropped.
"""

import re
import struct
import zlib

from PIL import ExifTags, Image

from yolight.system.image_io import get_exif_orientation, open_image

EXIF_HEADER = b"Exif\0\0"

JPEG_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")  # not stuffing, fill or a restart
JPEG_APP0, JPEG_APP1, JPEG_APP15, JPEG_COMMENT = 0xE0, 0xE1, 0xEF, 0xFE
JPEG_START_OF_SCAN, JPEG_END_OF_IMAGE = 0xDA, 0xD9
JPEG_COLOUR_SEGMENTS = (b"JFIF\0", b"ICC_PROFILE\0", b"Adobe")

PNG_SIGNATURE_SIZE = 8
PNG_CHUNKS = {b"IHDR", b"PLTE", b"IDAT", b"IEND", b"tRNS", b"acTL", b"fcTL", b"fdAT"}
PNG_CHUNKS |= {b"gAMA", b"cHRM", b"sRGB", b"iCCP", b"cICP", b"sBIT", b"bKGD", b"pHYs"}

WEBP_HEADER_SIZE = 12
WEBP_CHUNKS = {b"VP8 ", b"VP8L", b"VP8X", b"ALPH", b"ANIM", b"ANMF", b"ICCP"}
WEBP_EXIF_FLAG, WEBP_XMP_FLAG = 0x08, 0x04


class UnsupportedFormatError(Exception):
    """Metadata cannot be removed from the image format without re-encoding."""


def strip_metadata(content: bytes) -> bytes:
    """Return a JPEG, PNG, WebP or BMP file with only its pixels, colour space and orientation.

    The compressed pixel data is copied, so a file without metadata is returned unchanged.
    """
    with open_image(content) as image:
        image_format, exif = str(image.format), _encode_orientation(get_exif_orientation(image))
    if image_format == "BMP":  # has no metadata fields
        return content
    strippers = {"JPEG": _strip_jpeg, "MPO": _strip_jpeg, "PNG": _strip_png, "WEBP": _strip_webp}
    if image_format not in strippers:
        raise UnsupportedFormatError(image_format)
    return strippers[image_format](content, exif)


def _encode_orientation(value: int) -> bytes:
    """Return EXIF data without its header; empty for the default orientation."""
    if value == 1:
        return b""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = value
    return exif.tobytes().removeprefix(EXIF_HEADER)


def _strip_jpeg(content: bytes, exif: bytes) -> bytes:
    segments, offset = [content[:2]], 2
    is_in_scan = False
    while True:
        match = JPEG_MARKER.search(content, offset)
        start = match.start() if match else len(content)
        if is_in_scan:
            segments.append(content[offset:start])
        if not match:
            break
        marker = content[start + 1]
        if marker == JPEG_END_OF_IMAGE:  # previews and the video of a motion photo follow it
            segments.append(match[0])
            break
        offset = start + 2 + int.from_bytes(content[start + 2 : start + 4])
        if exif and marker != JPEG_APP0:  # JFIF must be the first segment
            payload, exif = EXIF_HEADER + exif, b""
            segments.append(struct.pack(">BBH", 0xFF, JPEG_APP1, len(payload) + 2) + payload)
        is_application = JPEG_APP0 <= marker <= JPEG_APP15
        is_colour = is_application and content.startswith(JPEG_COLOUR_SEGMENTS, start + 4)
        if is_colour or not (is_application or marker == JPEG_COMMENT):
            segments.append(content[start:offset])
        is_in_scan = marker == JPEG_START_OF_SCAN
    return b"".join(segments)


def _strip_png(content: bytes, exif: bytes) -> bytes:
    chunks, offset = [content[:PNG_SIGNATURE_SIZE]], PNG_SIGNATURE_SIZE
    chunk_type = b""
    while chunk_type != b"IEND" and offset + 8 <= len(content):
        size, chunk_type = struct.unpack_from(">I4s", content, offset)
        end = offset + 8 + size + 4  # header, data and CRC
        if chunk_type in PNG_CHUNKS:
            chunks.append(content[offset:end])
        if chunk_type == b"IHDR" and exif:
            body = b"eXIf" + exif
            chunks.append(len(exif).to_bytes(4) + body + zlib.crc32(body).to_bytes(4))
        offset = end
    return b"".join(chunks)


def _strip_webp(content: bytes, exif: bytes) -> bytes:
    body, offset = bytearray(b"WEBP"), WEBP_HEADER_SIZE
    riff_end = min(len(content), 8 + int.from_bytes(content[4:8], "little"))
    while offset + 8 <= riff_end:
        chunk_type, size = struct.unpack_from("<4sI", content, offset)
        chunk = bytearray(content[offset : offset + 8 + size + size % 2])
        if chunk_type == b"VP8X":
            chunk[8] &= ~(WEBP_EXIF_FLAG | WEBP_XMP_FLAG)
            chunk[8] |= WEBP_EXIF_FLAG if exif else 0
        if chunk_type in WEBP_CHUNKS:
            body += chunk
        offset += len(chunk)
    if exif:
        body += struct.pack("<4sI", b"EXIF", len(exif)) + exif + bytes(len(exif) % 2)
    return struct.pack("<4sI", b"RIFF", len(body)) + bytes(body)
