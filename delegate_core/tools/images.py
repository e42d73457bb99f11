"""Turns an image file into a model's input, with Pillow."""

from __future__ import annotations

import warnings
from typing import IO, Any

import numpy as np

from nnapi_py import InputError
from nnapi_py.quantization import to_stored
from nnapi_py.spec import Array

from ..graph import Tensor

_FORMATS = "PNG", "JPEG", "BMP", "GIF", "WEBP", "TIFF", "PPM"
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_NOT_READABLE = "it is not a .npy or .npz file, or an image"


def read_image(file: IO[bytes], tensor: Tensor, bounds: tuple[float, float] | None) -> tuple[Array, str]:
    """The image as the tensor's values, and how it was resized and scaled. `bounds` are black and white."""
    try:
        from PIL import Image, ImageOps, UnidentifiedImageError
    except ImportError:
        raise InputError(
            f"{_NOT_READABLE} that can be read without: pip install 'nnapi-py[images]'"
        ) from None
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", Image.DecompressionBombWarning)
            opened = Image.open(file, formats=_FORMATS)
        height, width, channels, planar = _layout(tensor)
        image = ImageOps.exif_transpose(opened)
        size = width or image.width, height or image.height
        if image.mode.startswith(("I", "F")):
            pixels, note = _deep_pixels(image, opened.format, size, channels)
        else:
            pixels, note = _pixels(image, size, channels)
    except UnidentifiedImageError:
        raise InputError(_NOT_READABLE) from None
    except (OSError, SyntaxError, Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise InputError(f"the image can't be read: {error}") from None
    values, scaling = _scaled(pixels.transpose(2, 0, 1) if planar else pixels, tensor, bounds)
    resized = "" if size == image.size else f" resized from {image.width}x{image.height}"
    how = f"{size[0]}x{size[1]} {_MODES[channels]}{resized}{note}, {scaling}"
    return values.reshape(tensor.shape[:-3] + values.shape), how


def _layout(tensor: Tensor) -> tuple[int, int, int, bool]:
    """The height, width and channels of an image input, and whether the channels come first.

    A size is 0 where the model leaves it to the image: the axis is open, and has only the placeholder 1.
    """
    pattern = tensor.signature if tensor.signature and len(tensor.signature) == tensor.rank else tensor.shape
    if tensor.rank == 3 or (tensor.rank == 4 and tensor.shape[0] == 1):
        a, b, c = (
            0 if (size, free) == (1, -1) else size for size, free in zip(tensor.shape[-3:], pattern[-3:])
        )
        if c in _MODES:
            return a, b, c, False
        if a in _MODES:
            return b, c, a, True
        if not (a or b or c):
            raise InputError(
                f"it is an image, and input {tensor.name!r} doesn't say which axis has the colours"
            )
    raise InputError(f"it is an image, and input {tensor.name!r} has the shape {list(tensor.shape)}")


def _pixels(image: Any, size: tuple[int, int], channels: int) -> tuple[Array, str]:
    """An image of 8 bits a channel as (height, width, channels), and a note if it needed a background."""
    from PIL import Image

    note = ""
    if channels < 4 and ({"A", "a"} & {*image.getbands()} or "transparency" in image.info):
        image = image.convert("RGBA")
        colors = np.asarray(image)
        if colors[..., 3].min() < 255:
            visible = colors[colors[..., 3] > 0]
            background = "black" if visible.size and visible[:, :3].min() == 255 else "white"
            image, note = (
                Image.alpha_composite(Image.new("RGBA", image.size, background), image),
                f" on {background}",
            )
    image = image.convert(_MODES[channels]).resize(size, Image.Resampling.BILINEAR)
    return np.asarray(image).reshape(size[1], size[0], channels), note


def _deep_pixels(image: Any, kind: str | None, size: tuple[int, int], channels: int) -> tuple[Array, str]:
    """As `_pixels`, in floats from 0 to 255, for a grey image of over 8 bits in a `kind` of file."""
    from PIL import Image

    values = np.asarray(image)
    low, high = values.min(), values.max()
    is_16_bit = image.mode.startswith("I;16") or (image.mode == "I" and kind != "TIFF")
    white = 65535 if is_16_bit else 1 if image.mode == "F" and high <= 1 else 255
    if not 0 <= low <= high <= white or (is_16_bit and 0 < high <= 255):
        raise InputError(
            f"its values run from {low:g} to {high:g}, so it is not clear which is white; "
            "save it with 8 bits, or scale it yourself and give it as .npy"
        )
    grey = Image.fromarray((values * (255 / white)).astype(np.float32)).resize(
        size, Image.Resampling.BILINEAR
    )
    pixels = np.asarray(grey)[..., None].repeat(channels, -1)
    pixels[..., 3:] = 255
    return pixels, f" with {white} as white"


def _scaled(pixels: Array, tensor: Tensor, bounds: tuple[float, float] | None) -> tuple[Array, str]:
    is_float = tensor.dtype.startswith("float")
    whole = np.rint(pixels).astype(np.int16)
    if bounds is None and tensor.dtype == "int8":
        return whole - 128, "pixels less 128"
    if bounds is None and (tensor.dtype == "uint8" or not (is_float or tensor.scale)):
        return whole, "pixels as they are"
    low, high = bounds or (0, 1)
    values = low + pixels / 255 * (high - low)
    scaling = f"scaled to {low:g}..{high:g}"
    if is_float:
        return values, scaling
    return to_stored(values, tensor.dtype, tensor.scale or 1, tensor.zero_point), f"{scaling} and quantised"
