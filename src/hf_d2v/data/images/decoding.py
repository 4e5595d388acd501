"""Images in any common format and mode, as upright 8-bit RGB."""

import io
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from ...errors import BadInput
from ..cells import explained, open_cell

SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".avif", ".ppm", ".pgm"}
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "AVIF", "PPM")  # some of Pillow's others start a program


def load_image(source: Any, min_side: int | None = None) -> Image.Image:
    """`source` is a path, a file's bytes, a Pillow image, an array of pixels, or a cell of a `datasets` image column.

    A large JPEG is decoded at a fraction of its size, if that leaves `min_side` pixels each way.
    """
    with explained(source, "image"):
        try:
            if isinstance(source, Image.Image | np.ndarray):
                return _as_rgb(
                    ImageOps.exif_transpose(Image.fromarray(source) if isinstance(source, np.ndarray) else source)
                )
            with open_cell(source, "image") as file, Image.open(file, formats=FORMATS) as image:
                if min_side:
                    image.draft(None, (min_side, min_side))
                ImageOps.exif_transpose(image, in_place=True)
                return _as_rgb(image)
        except Image.DecompressionBombError:
            raise BadInput(f"it has more than {2 * (Image.MAX_IMAGE_PIXELS or 0):,} pixels") from None
        except (OSError, SyntaxError, ValueError, TypeError) as error:
            if isinstance(error, BadInput) or (isinstance(error, OSError) and error.errno):
                raise
            if isinstance(source, np.ndarray):
                raise BadInput("an array of pixels must be uint8, [height, width] or [height, width, 3]") from None
            raise BadInput("the file is damaged or is not an image") from None


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # Pillow would clip these to white
        levels = np.asarray(image)
        top = 1 if image.mode == "F" else 65_535
        if not 0 <= levels.min() <= levels.max() <= top:
            raise BadInput(f"its grey levels are not from 0 to {top}")
        image = Image.fromarray((levels * (255 / top) + 0.5).astype(np.uint8))
    elif image.mode == "CMYK" and image.info.get("icc_profile"):
        from PIL import ImageCms

        try:
            profile = io.BytesIO(image.info["icc_profile"])
            image = ImageCms.profileToProfile(image, profile, ImageCms.createProfile("sRGB"), outputMode="RGB") or image
        except ImageCms.PyCMSError:
            raise BadInput("its colour profile is damaged") from None
    elif image.has_transparency_data:
        # Pipelines drop the alpha channel. That suits a cut-out photograph, but a black drawing would vanish in the
        # black that fills its clear pixels.
        image = image.convert("RGBA")
        pixels = np.asarray(image)
        hidden = pixels.view(np.uint32)[..., 0][pixels[..., 3] == 0]  # one number a pixel needs no arrays of indices
        if len(hidden) and (hidden == hidden[0]).all():
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    return image if image.mode == "RGB" else image.convert("RGB")
