"""A profile's images: how many, and of what size or from which files."""

import re
from typing import Any

import msgspec

from locust_llm_core.errors import InputError
from locust_llm_core.units import parse_count, split_values
from locust_llm_core.workload import forms
from locust_llm_core.workload.distributions import Distribution, distribution_form, fixed
from locust_llm_core.workload.fields import Field

MOST_IMAGES = 64  # in a request
SHORTEST_SIDE, LONGEST_SIDE = 64, 8192  # of a synthetic image, in pixels
MOST_PIXELS = 100_000_000  # of a request's synthetic images together, which is about 35 MB
ANY_SIZE = "any"  # stands for a size where all that were tried cost the same

Size = tuple[int, int]


class Image(msgspec.Struct, array_like=True):
    width: int
    height: int
    url: str = ""  # none for a synthetic one, which is made when it is sent


class Images(msgspec.Struct, frozen=True):
    count: Distribution = fixed(1)
    width: Distribution | None = None
    height: Distribution | None = None
    path: str | None = None  # of a file or a folder
    column: str | None = None  # of the dataset

    def describe(self) -> dict[str, Any]:
        if self.column:
            return {"column": self.column}
        lengths = {"count": self.count, "width": self.width, "height": self.height}
        return {name: each.describe() for name, each in lengths.items() if each}


def size_name(size: Size) -> str:
    return f"{size[0]}x{size[1]}"


def image_part(url: str) -> dict[str, Any]:
    return {"type": "image_url", "image_url": {"url": url}}


def check_pixels(count: int, size: Size, what: str) -> None:
    if count * size[0] * size[1] > MOST_PIXELS:
        raise InputError(
            f"{what}: {count} images of {size_name(size)} pass the limit of "
            f"{MOST_PIXELS // 10**6} million pixels in a request. Use fewer or smaller ones."
        )


def parse_sizes(text: str, what: str) -> tuple[Size, ...]:
    """Parse sizes like `448,896,1280x720`, where one number is a square."""
    sizes = set()
    for item in split_values(text, what):
        sides = [
            parse_count(side, what, low=SHORTEST_SIDE, high=LONGEST_SIDE)
            for side in re.split("[xX\u00d7]", item, maxsplit=1)
        ]
        sizes.add((sides[0], sides[-1]))
    return tuple(sorted(sizes, key=lambda size: (size[0] * size[1], size)))


def _check_side(side: Distribution, field: Field) -> None:
    if (shortest := side.quantile(0.0)) < SHORTEST_SIDE:
        raise field.error(
            f"{shortest} pixels are too few to make every image unique. Use {SHORTEST_SIDE} or "
            "more, as a distribution's min too."
        )


def _check_source(images: Images, field: Field) -> None:
    given = field.pairs() if isinstance(field.value, dict) else {}
    if source := next((name for name in ("column", "path") if getattr(images, name)), None):
        allowed = ("path", "count") if source == "path" else ("column",)
        for name in given.keys() - allowed:
            raise given[name].error(
                f"cannot go with {source}, whose images are sent as they are. Remove one of them."
            )
    elif images.width and images.height:
        size = images.width.largest, images.height.largest
        check_pixels(images.count.largest, size, field.where)
    else:
        raise field.error(
            "give both width and height, like {width: 896, height: 896}, or a folder as path."
        )


_SIDE = forms.checked(distribution_form(LONGEST_SIDE), _check_side)
_FORMS: dict[str, forms.Form[Any]] = {
    "count": distribution_form(MOST_IMAGES),
    "width": _SIDE,
    "height": _SIDE,
    "path": forms.PATH,
    "column": forms.TEXT,
}
IMAGES = forms.checked(
    forms.either(forms.PATH, forms.group(Images, _FORMS), lambda path: Images(path=path)),
    _check_source,
)
