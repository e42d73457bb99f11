"""What one generated model aims at: a kind of size and a kind of value."""

from __future__ import annotations

import enum
import math
import random
from collections.abc import Sequence


class Sizes(enum.Enum):
    """The kinds of shape, each with the number of elements that its largest tensor should stay within."""

    #: A few elements along each axis.
    SMALL = 0
    #: Every axis is several elements long.
    MEDIUM = 5_000
    #: One or two axes end at, just before or just after the edge of a tile.
    TILED = 30_000
    #: One axis has thousands of elements, up to more than 16 bits can count.
    LONG = 140_000
    #: Every axis is long, and the tensor fills many pages.
    BULKY = 150_000
    #: The activations, windows and channels of well-known networks.
    LAYER = 420_000
    #: A modest input with hundreds or thousands of output channels, and so large weights.
    WIDE = 600_000
    #: More than a million elements.
    HUGE = 1_300_000


class Values(enum.IntEnum):
    """The kinds of contents and quantisation."""

    ORDINARY = 0
    #: Floats and integers of great magnitude, and quantised results that saturate.
    LARGE = 1
    #: Every element is near one end of its range, so sums grow as fast as they can.
    ONE_SIDED = 2
    #: Scales far from 1, and zero points anywhere, the limits included.
    SCALES = 3
    #: Most elements are 0, in long runs too, which drivers compress or skip.
    SPARSE = 4


#: The side and the channels of networks' inputs, and of their activations.
_PICTURES = (224, 3), (224, 3), (300, 3), (128, 3), (96, 3)
_IMAGES = (
    *((112, 16), (112, 32), (96, 8), (56, 24), (56, 64), (56, 128), (38, 192)),
    *(
        (28, 32),
        (28, 128),
        (28, 256),
        (19, 576),
        (14, 96),
        (14, 512),
        (13, 255),
        (7, 320),
        (7, 960),
        (7, 1280),
    ),
)
_FEATURES = 10, 16, 24, 32, 40, 64, 91, 96, 128, 144, 256, 384, 512, 768, 1000, 1001, 1024, 1280, 2048, 3072
_WIDTHS = 129, 256, 257, 513, 1000, 1024, 1025, 2049, 4100
#: The sides and strides of the windows that drivers have special kernels for.
_WINDOWS = (
    (3, 1),
    (3, 1),
    (3, 1),
    (3, 2),
    (3, 2),
    (1, 1),
    (1, 1),
    (1, 2),
    (2, 2),
    (5, 1),
    (5, 2),
    (7, 1),
    (7, 2),
)
_TOKENS = 1, 1, 16, 49, 77, 128, 197, 384
_LONG_AXES = 1025, 2049, 4097, 8200, 16385, 32769, 65537, 66000, 70001
_LONGEST_TILED = 1100


class Focus:
    """Suggests sizes. None stands for an ordinary small size. `turn` picks the axis that is stretched."""

    def __init__(
        self, seed: str = "", sizes: Sizes = Sizes.SMALL, values: Values = Values.ORDINARY, turn: int = 0
    ) -> None:
        self.dice, self.sizes, self.values, self._turn = random.Random(seed), sizes, values, turn

    def shape(self, usual: Sequence[int], cost: int) -> Sequence[int | None]:
        """Sizes for a leading tensor. `usual` has the largest ordinary ones; images are in NHWC order.

        Each of its elements stands for `cost` elements of the operation's largest tensor.
        """
        rank, room, dice = len(usual), max(self.sizes.value // cost, 1), self.dice
        if self.sizes is Sizes.SMALL:
            return [None] * rank
        if self.sizes is Sizes.LAYER and math.prod(layer := self._layer(rank)) <= room:
            return layer
        sizes = [dice.randint(1, min(high, 4)) for high in usual]
        if self.sizes is Sizes.WIDE:
            return [*sizes[:-1], self.edge(min(room, 520))]
        if self.sizes in (Sizes.TILED, Sizes.LONG):
            axis = rank - 1 - self._turn % rank
            long = self.sizes is Sizes.LONG
            sizes[axis] = min(dice.choice(_LONG_AXES), room) if long else self.edge(min(_LONGEST_TILED, room))
            while math.prod(sizes) > room:
                sizes[dice.choice([other for other in range(rank) if other != axis])] = 1
            if not long and (other := dice.randrange(rank)) != axis:
                sizes[other] = self.edge(room * sizes[other] // math.prod(sizes))
            return sizes
        for left, axis in zip(range(rank, 0, -1), dice.sample(range(rank), rank)):
            share = room ** (1 / left) * (dice.uniform(0.4, 1.8) if left > 1 else dice.uniform(0.82, 1))
            sizes[axis] = max(min(round(share), room), 1)
            room //= sizes[axis]
        return sizes

    def size(self, cost: int) -> int | None:
        """One more size, such as a count of output channels, that multiplies `cost` elements."""
        room = self.sizes.value // cost
        if self.sizes in (Sizes.LAYER, Sizes.WIDE):
            fitting = [size for size in (_FEATURES if self.sizes is Sizes.LAYER else _WIDTHS) if size <= room]
            return self.dice.choice(fitting[-6:]) if fitting else self.edge(room)
        return self.edge(min(room, _LONGEST_TILED)) if room > 4 and self.dice.random() < 0.6 else None

    def is_typical(self) -> bool:
        """Whether to make a choice as converted networks do. Most real layers and a third of the rest do."""
        return self.dice.random() < (0.8 if self.sizes is Sizes.LAYER else 1 / 3)

    def window(self) -> tuple[int, int] | None:
        """For half of all models, and every real layer, a common square window's side and stride."""
        return self.dice.choice(_WINDOWS) if self.sizes is Sizes.LAYER or self.dice.random() < 0.5 else None

    def rare(self, options: Sequence[int], one_in: int = 4) -> int | None:
        """Now and then one of these unusual values, for a stride, a window or a count."""
        return self.dice.choice(options) if self.dice.randrange(one_in) == 0 else None

    def edge(self, most: int) -> int:
        """A size up to `most` that is near a multiple of a power of two. Larger ones are likelier."""
        dice, top = self.dice, max(most, 4).bit_length() - 1
        tile = 2 ** max(dice.randint(2, top), dice.randint(2, top))
        size = dice.choice((tile, tile, tile + tile // 2)) + dice.choice(
            (-1, 0, 0, 1, 1, dice.randrange(tile))
        )
        return max(size if size <= most else min(tile, most), 1)

    def _layer(self, rank: int) -> list[int]:
        side, channels = self.dice.choice(_PICTURES if self.dice.random() < 0.3 else _IMAGES)
        rows = [self.dice.choice(_TOKENS), self.dice.choice(_FEATURES)]
        return [1] * (rank - 3) + [side, side, channels] if rank > 3 else [1, *rows][-rank:]
