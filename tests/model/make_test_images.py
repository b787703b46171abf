"""Writes the files of model/image/testdata, and checksums of what Pillow makes of them.

Needs NumPy and Pillow 12.1. Pillow 13 shrinks a tall image's height before its width, which rounds differently.
"""

import io
import json
import struct
import zlib
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

FOLDER = Path(__file__).parents[2] / "model/image/testdata"
WIDTH, HEIGHT = 19, 13
ADAM7 = [(0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2)]
PATCH_SIZE = 4
# An image's width and height, then the rows and columns of patches that the tiny model gives it.
FITTED = [
    (1, 1, 4, 4),
    (5, 3, 3, 5),
    (16, 16, 4, 4),
    (19, 13, 4, 5),
    (17, 31, 8, 5),
    (200, 131, 11, 18),
    (9, 400, 45, 3),
]


def pattern(width, height, channels=3):
    """The same as Pattern in test_images.h. Its sharp edges make a bicubic filter overshoot."""
    y, x, c = np.indices((height, width, channels))
    return ((x * x * 7 + y * 29 + x * y * 3 + c * 85) % 256).astype(np.uint8)


def saved(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def png(samples, color_type, interlaced=False):
    """For the kinds that Pillow does not write."""

    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    passes = [samples[y::dy, x::dx] for x, y, dx, dy in ADAM7] if interlaced else [samples]
    rows = b"".join(b"\0" + row.tobytes() for part in passes for row in part)
    header = struct.pack(">IIBBBBB", WIDTH, HEIGHT, 8 * samples.itemsize, color_type, 0, 0, interlaced)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR" + header) + chunk(b"IDAT" + zlib.compress(rows)) + chunk(b"IEND")


def exif(orientation, endian):
    tags = Image.Exif()
    tags.endian = endian
    tags[0x10F] = "A camera"
    tags[0x112] = orientation
    return tags


def files():
    samples = pattern(WIDTH, HEIGHT, 4)
    rgba = Image.fromarray(samples)
    rgb = rgba.convert("RGB")
    deep = (samples.astype(np.uint16) * 256 + samples[::-1]).astype(">u2")
    yield "rgb.png", saved(rgb, "PNG")
    yield "rgba.png", saved(rgba, "PNG")
    yield "rgb_keyed.png", saved(rgb, "PNG", transparency=rgb.getpixel((3, 2)))
    yield "grey.png", saved(rgb.convert("L"), "PNG")
    yield "grey_alpha.png", saved(rgba.convert("LA"), "PNG")
    yield "bilevel.png", saved(rgb.convert("1"), "PNG")
    yield "palette.png", saved(rgb.quantize(16), "PNG")
    yield "palette_alpha.png", saved(rgba.quantize(40), "PNG")
    yield "interlaced.png", png(samples[..., :3], 2, interlaced=True)
    yield "grey16.png", png(deep[..., 0], 0)
    yield "rgba16_interlaced.png", png(deep, 6, interlaced=True)
    yield "turned.png", saved(rgb, "PNG", exif=exif(6, ">"))
    yield "baseline.jpg", saved(rgb, "JPEG")
    yield "restarts.jpg", saved(rgb, "JPEG", optimize=True, subsampling=0, restart_marker_blocks=2)
    yield "progressive.jpg", saved(rgb, "JPEG", progressive=True)
    yield "grey.jpg", saved(rgb.convert("L"), "JPEG", optimize=True)
    yield "cmyk.jpg", saved(Image.frombytes("CMYK", rgb.size, samples.tobytes()), "JPEG", optimize=True)
    for turn in range(2, 9):
        yield f"turned{turn}.jpg", saved(rgb, "JPEG", optimize=True, exif=exif(turn, "<>"[turn % 2]))


def as_shown(file):
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(file)))
    if image.mode == "I;16":  # Pillow's own conversion clips instead of scaling.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    rgba = image.convert("RGBA")
    shown = Image.new("RGB", image.size, "white")
    shown.paste(rgba, mask=rgba)
    return shown


def patches(width, height, rows, columns):
    canvas = (columns * PATCH_SIZE, rows * PATCH_SIZE)
    padded = np.asarray(ImageOps.pad(Image.fromarray(pattern(width, height)), canvas, color=(127, 127, 127)))
    values = (padded.astype(np.float32) / 255 - 0.5) / 0.5
    return values.reshape(rows, PATCH_SIZE, columns, PATCH_SIZE, 3).transpose(0, 2, 4, 1, 3).tobytes()


def main():
    decoded = {}
    for name, file in files():
        (FOLDER / name).write_bytes(file)
        shown = as_shown(file)
        decoded[name] = {"width": shown.width, "height": shown.height, "crc32": zlib.crc32(shown.tobytes())}
    fitted = [{"width": case[0], "height": case[1], "crc32": zlib.crc32(patches(*case))} for case in FITTED]
    expected = {"made_by": "tests/model/make_test_images.py", "decoded": decoded, "patches": fitted}
    (FOLDER / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    main()
