"""An image reaches the model as it looks, or is refused."""

import io

import numpy as np
import pytest
from numpy.testing import assert_allclose

from delegate_core.graph import Tensor
from delegate_core.tools.images import read_image
from nnapi_py import InputError

Image = pytest.importorskip("PIL.Image")
RAMP = np.arange(48).reshape(6, 8) * 5
GREY = Tensor("float32", (1, 6, 8, 1))


def seen(pixels, kind="PNG", tensor=GREY, mode=None):
    file, image = io.BytesIO(), Image.fromarray(pixels)
    if mode == "P":  # two entries of one colour, of which the first is transparent
        image = Image.fromarray(pixels[..., 3] // 255)
        image.putpalette([pixels[0, 0, 0]] * 6)
        image.info["transparency"] = 0
    (image.convert(mode) if mode else image).save(file, kind)
    return read_image(file, tensor, None)


@pytest.mark.parametrize(
    ("pixels", "kind"),
    [
        (RAMP.astype(np.uint8), "PNG"),
        (RAMP.astype(np.uint16) * 257, "PNG"),
        (RAMP.astype(np.uint16) * 257, "TIFF"),
        (RAMP.astype(np.int32), "TIFF"),
        (RAMP.astype(np.float32), "TIFF"),
        ((RAMP / 255).astype(np.float32), "TIFF"),
    ],
    ids=lambda value: str(getattr(value, "dtype", value)),
)
def test_every_depth_gives_the_same_values(pixels, kind):
    assert_allclose(seen(pixels, kind)[0][0, ..., 0], RAMP / 255, atol=1e-6)
    assert (seen(pixels, kind, Tensor("uint8", (6, 8, 3)))[0] == RAMP[..., None]).all()


@pytest.mark.parametrize(
    "pixels", [np.float32(RAMP - 9), np.int32(RAMP * 99), np.uint16(RAMP), np.float32(RAMP * np.nan)]
)
def test_an_unclear_range_is_refused(pixels):
    with pytest.raises(InputError, match="not clear which is white"):
        seen(pixels, "TIFF")


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
@pytest.mark.parametrize(("ink", "background"), [(0, "white"), (255, "black")])
def test_a_drawing_on_a_transparent_background_shows(ink, background, mode):
    stroke = RAMP > 100
    values, how = seen(np.uint8(np.stack([np.full_like(RAMP, ink)] * 3 + [stroke * 255], -1)), mode=mode)
    assert (values[0, ..., 0] == (stroke if ink else ~stroke)).all()
    assert f"on {background}" in how


@pytest.mark.parametrize(
    ("shape", "signature", "expected"),
    [
        ((1, 1, 1, 3), (1, -1, -1, 3), (1, 6, 8, 3)),
        ((1, 3, 1, 1), (-1, 3, -1, -1), (1, 3, 6, 8)),
        ((1, 1, 1, 1), (1, 1, -1, -1), (1, 1, 6, 8)),
        ((1, 4, 1, 1), (1, 4, -1, 1), (1, 4, 8, 1)),
        ((1, 4, 5, 3), (1, -1, -1, 3), (1, 4, 5, 3)),
    ],
)
def test_an_open_axis_with_no_size_takes_that_of_the_image(shape, signature, expected):
    assert seen(np.uint8(RAMP), tensor=Tensor("float32", shape, signature=signature))[0].shape == expected
