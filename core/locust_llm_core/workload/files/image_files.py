"""Images from files, as data URLs. They are sent as they are, so only their headers are read."""

import base64
import io
import warnings
from pathlib import Path
from typing import Any

from locust_llm_core.errors import InputError
from locust_llm_core.text import counted
from locust_llm_core.text_files import open_bytes
from locust_llm_core.workload.content.images import MOST_IMAGES, MOST_PIXELS, Image

LARGEST_FILE_BYTES = 20_000_000
FOLDER_BYTES = 100_000_000  # of a larger folder, the first files are taken

_FORMATS = ("JPEG", "PNG", "WEBP", "GIF")
_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".gif")
_ENDS = {"JPEG": b"\xff\xd9", "PNG": b"IEND"}


def read_folder(path: Path) -> tuple[list[Image], list[str]]:
    """Return the images in a folder and below it, or that of one file, and notes on the rest."""
    if not path.is_dir():
        return [read_file(path)], []
    files = sorted(
        file
        for file in path.rglob("*")
        if file.is_file() and not any(n.startswith(".") for n in file.relative_to(path).parts)
    )
    named = [file for file in files if file.suffix.lower() in _SUFFIXES]
    if not named:
        raise InputError(f"{path} holds no {', '.join(_SUFFIXES)} file. Name another folder.")
    notes = []
    if others := sorted(set(files) - set(named)):
        notes.append(
            f"{path.name}: left out {counted(len(others), 'file')} of other kinds, such as "
            f"{others[0].name}."
        )
    images: list[Image] = []
    size = 0
    for file in named:
        if (size := size + file.stat().st_size) > FOLDER_BYTES and images:
            notes.append(
                f"{path.name}: took only the first {len(images):,} of its {len(named):,} images, "
                f"which fill the limit of {FOLDER_BYTES / 1e6:g} MB."
            )
            break
        images.append(read_file(file))
    return images, notes


def read_file(path: Path) -> Image:
    with open_bytes(path) as file:
        return _checked(file.read(LARGEST_FILE_BYTES + 1), str(path))


def read_cell(value: Any, folder: Path) -> list[Image]:
    """Return the images in a dataset's field: paths, URLs, or bytes as Hugging Face stores them."""
    if isinstance(value, list):
        if len(value) > MOST_IMAGES:
            raise InputError(f"it has more than the limit of {MOST_IMAGES} images.")
        return [image for item in value for image in read_cell(item, folder)]
    if isinstance(value, dict) and isinstance(value.get("bytes"), str):
        return [_checked(value["bytes"].encode("utf-8", "surrogateescape"), "its image")]
    if isinstance(value, dict):
        value = value.get("path") or value.get("url")
    if not isinstance(value, str):
        raise InputError("an image must be a path, a URL, or a list of those.")
    if value.startswith(("http://", "https://")):  # which the server fetches
        return [Image(0, 0, value)]
    if value.startswith("data:"):
        try:
            return [_checked(base64.b64decode(value.partition(",")[2]), "its data URL")]
        except InputError:
            raise
        except ValueError:
            raise InputError("its data URL is not base64. Correct or remove the row.") from None
    return [read_file(folder / value.strip().replace("\\", "/"))]


def _checked(content: bytes, name: str) -> Image:
    from PIL import Image as pillow  # slow to import

    if len(content) > LARGEST_FILE_BYTES:
        raise InputError(
            f"{name} is over the limit of {LARGEST_FILE_BYTES / 1e6:g} MB for an image. Shrink it."
        )
    huge = InputError(
        f"{name} is over the limit of {MOST_PIXELS // 10**6} million pixels. Shrink it."
    )
    try:
        with warnings.catch_warnings(action="ignore"):
            image = pillow.open(io.BytesIO(content), formats=_FORMATS)
    except pillow.DecompressionBombError:
        raise huge from None
    except (OSError, ValueError):
        raise InputError(
            f"{name} is not a JPEG, PNG, WebP or GIF image. Convert or remove it."
        ) from None
    if image.width * image.height > MOST_PIXELS:
        raise huge
    kind = "JPEG" if image.format == "MPO" else str(image.format)  # as phones save photographs
    if _ENDS.get(kind, b"") not in content:
        raise InputError(f"{name} is cut short. Get it again, or remove it.")
    url = f"data:image/{kind.lower()};base64,{base64.b64encode(content).decode()}"
    return Image(image.width, image.height, url)
