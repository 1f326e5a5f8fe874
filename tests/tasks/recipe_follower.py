"""A program as users wrote them for the first release: it follows the steps in a plain file's metadata."""

import csv
import io
import json
import math
import sys
from contextlib import suppress

import numpy as np
import onnxruntime
from PIL import Image, ImageCms, ImageOps

FILTERS = {
    "bilinear": lambda x: np.maximum(1 - x, 0),
    "bicubic": lambda x: np.where(x < 1, (1.5 * x - 2.5) * x * x + 1, -0.5 * (x - 1) * np.minimum(x - 2, 0) ** 2),
}


def read(path, channels, colour_profiles):
    """Upright height × width × channels uint8, with transparency on white."""
    image = ImageOps.exif_transpose(Image.open(path))
    if image.mode.startswith("I"):  # 16-bit grey, which Pillow would clip to white
        image = Image.fromarray(np.rint(np.asarray(image) / 257).astype(np.uint8))
    elif colour_profiles and (profile := image.info.get("icc_profile")):
        with suppress(ImageCms.PyCMSError):  # a viewer ignores a damaged one
            mode = "RGBA" if image.mode == "RGBA" else "RGB"
            image = ImageCms.profileToProfile(
                image, io.BytesIO(profile), ImageCms.createProfile("sRGB"), outputMode=mode
            )
    image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.atleast_3d(image.convert("RGB" if channels == 3 else "L"))


def stretch(pixels, length, kernel):
    """Resize the first axis, rounding as torch does. Pillow is one level off here and there, which can tip a tie."""
    step = len(pixels) / length
    reach, centres = max(step, 1), (np.arange(length)[:, None] + 0.5) * step
    taps = (centres - 2 * reach).astype(int) + np.arange(math.ceil(4 * reach) + 2)
    weights = kernel(abs(taps + 0.5 - centres) / reach) * ((taps >= 0) & (taps < len(pixels)))
    weights /= weights.sum(1, keepdims=True)
    if pixels.dtype == np.uint8:
        unit = 2 ** max(bits for bits in range(23) if weights.max() * 2**bits + 0.5 < 2**15)
        weights = np.floor(weights * unit + 0.5) / unit
    columns = zip(taps.T, weights.T, strict=True)
    total = sum(pixels.take(tap, 0, mode="clip") * weight[:, None, None] for tap, weight in columns if weight.any())
    return ((total + 0.5).clip(0, 255) if pixels.dtype == np.uint8 else total).astype(pixels.dtype)


def resize(pixels, size, max_size=None, interpolation="bilinear", antialias=True):
    if interpolation not in FILTERS or not antialias:
        sys.exit(f"Add this resizing to the script: {interpolation}, antialias={antialias}.")
    if not isinstance(size, list):
        short, long = sorted(pixels.shape[:2])
        if size:
            short, long = size, int(size * long / short)
        if max_size and (not size or long > max_size):
            short, long = int(max_size * short / long), max_size
        size = (short, long) if pixels.shape[0] < pixels.shape[1] else (long, short)
    narrow = stretch(pixels.swapaxes(0, 1), size[1], FILTERS[interpolation]).swapaxes(0, 1)
    return stretch(narrow, size[0], FILTERS[interpolation])


def downscale(pixels, shorter_side):
    shorter = min(pixels.shape[:2])
    height, width = (side * min(shorter_side, shorter) // shorter for side in pixels.shape[:2])
    image = Image.fromarray(pixels.squeeze(2) if pixels.shape[2] == 1 else pixels)
    return np.atleast_3d(image.resize((image.width, height), Image.BILINEAR).resize((width, height), Image.BILINEAR))


def fit(pixels, size):
    rows, columns = pixels.shape[:2]
    height, width = min(rows, math.ceil(columns * size[0] / size[1])), min(columns, math.ceil(rows * size[1] / size[0]))
    top, left = (rows - height) // 2, (columns - width) // 2
    return resize(pixels[top : top + height, left : left + width], size)


def center_crop(pixels, size):
    missing = [max(0, wanted - side) for wanted, side in zip(size, pixels.shape[:2], strict=True)]
    pixels = pad(pixels, [(each // 2, each - each // 2) for each in missing])
    top, left = (round((side - wanted) / 2) for wanted, side in zip(size, pixels.shape[:2], strict=True))
    return pixels[top : top + size[0], left : left + size[1]]


def pad(pixels, padding, mode="constant", fill=0):
    planes = zip(pixels.transpose(2, 0, 1), np.broadcast_to(fill, pixels.shape[2]), strict=True)
    if mode == "constant":
        return np.dstack([np.pad(plane, padding, constant_values=value) for plane, value in planes])
    return np.pad(pixels, [*padding, (0, 0)], mode)


def grayscale(pixels, channels):
    grey = pixels @ np.float32([[0.2989], [0.587], [0.114]]) if pixels.shape[2] == 3 else pixels
    return grey.astype(pixels.dtype).repeat(channels, axis=2)


def scale(pixels, factor, offset):
    return pixels * np.float32(factor) + np.float32(offset)


def normalize(pixels, mean, std):
    return (pixels - np.float32(mean)) / np.float32(std)


OPS = {op.__name__: op for op in (downscale, fit, resize, center_crop, pad, grayscale, scale, normalize)}


def preprocess(path, recipe):
    if recipe.get("value_range") or recipe["channels"] not in (1, 3):
        sys.exit("This model takes a file's stored bands and values. Read them in read(), as with tifffile.")
    pixels = read(path, recipe["channels"], recipe.get("colour_profiles"))
    for step in recipe["steps"]:
        if step["op"] not in OPS:
            sys.exit(f"Add this step to the script: {step}")
        pixels = OPS[step["op"]](pixels, **{key: value for key, value in step.items() if key != "op"})
    return pixels.transpose(2, 0, 1)


def main(model, *paths):
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    metadata = session.get_modelmeta().custom_metadata_map
    classes, recipe = json.loads(metadata["classes"]), json.loads(metadata["preprocessing"])
    table = csv.writer(sys.stdout, lineterminator="\n")
    table.writerow(["path", "label", "confidence"])
    for path in paths:
        logits = session.run(["logits"], {"images": preprocess(path, recipe)[None]})[0][0]
        table.writerow([path, classes[logits.argmax()], f"{1 / np.exp(logits - logits.max()).sum():.6f}"])


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
