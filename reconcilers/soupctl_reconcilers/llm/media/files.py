"""Decodes a file into what a person would see or hear."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from soupctl_reconcilers.llm.data.template import UnusableRowError

MOST_PIXELS = 80_000_000
_LONGEST_SECONDS = 3600


def read_image(path: Path) -> Any:
    """Return it upright and in RGB, with white behind whatever is transparent."""
    from PIL import Image, ImageOps

    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path) as file:
            if file.width * file.height > MOST_PIXELS:
                raise Image.DecompressionBombError
            if getattr(file, "n_frames", 1) > 1 and file.format != "MPO":  # A phone's photo.
                raise UnusableRowError("an image has several pages", "give each as a file")
            if file.mode in ("I", "F"):
                raise UnusableRowError("an image has 32 bits a pixel", "save it with 8 or 16")
            image = ImageOps.exif_transpose(file)
    except Image.DecompressionBombError:
        problem = f"an image is over the limit of {MOST_PIXELS // 10**6} megapixels"
        raise UnusableRowError(problem, "make it smaller") from None
    except (OSError, ValueError, SyntaxError, EOFError):
        raise UnusableRowError("an image is damaged or cut short", "save it again") from None
    if image.mode.startswith("I"):  # Of 16 bits, which `convert` would clip to white.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    white = Image.new("RGBA", image.size, "white")
    return Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")


def read_clip(path: Path, rate: int, most_samples: int | None) -> NDArray[np.float32]:
    """Return the mean of its channels at this rate. A longer one would be cut off unseen."""
    import soundfile
    import soxr

    longest = most_samples / rate if most_samples else _LONGEST_SECONDS
    try:
        with soundfile.SoundFile(path) as file:
            if file.frames > longest * file.samplerate:
                problem = f"a clip is longer than the {longest:g} s that the model hears"
                raise UnusableRowError(problem, "cut it into shorter ones")
            samples, own = file.read(dtype="float32", always_2d=True), file.samplerate
            if len(samples) < 0.98 * file.frames:  # An MP3 may only estimate its length.
                raise UnusableRowError("a clip is cut short", "copy it again")
    except soundfile.SoundFileError:
        raise UnusableRowError("a clip is damaged", "save it again") from None
    if not len(samples):
        raise UnusableRowError("a clip is empty", "remove the row")
    mono: NDArray[np.float32] = soxr.resample(samples.mean(axis=1), own, rate)
    return mono
