"""Label photos without torch (pip install onnxruntime pillow): python predict_onnx.py model.onnx photo.jpg ..."""

import csv
import io
import json
import sys
from contextlib import suppress

import numpy as np
import onnxruntime
from PIL import Image, ImageCms, ImageOps

BUILT_IN = {  # from logits to predictions, for a graph that gives only logits
    "Classification": lambda logits: np.exp(logits - np.logaddexp.reduce(logits)),
    "Multilabel": lambda logits: np.exp(-np.logaddexp(0, -logits)),
    "Regression": lambda logits: logits,
}


def read(path, recipe):
    """Return what a viewer shows: upright, in 8-bit sRGB or grey, with transparency on white."""
    photo = ImageOps.exif_transpose(Image.open(path))
    if photo.mode in ("I", "F") or recipe.get("value_range") or recipe["channels"] not in (1, 3):
        sys.exit(f"{path}: this script is for ordinary photos. Bring other values to 0..255 yourself.")
    if photo.mode.startswith("I;16"):  # which Pillow would clip to white
        photo = Image.fromarray(np.rint(np.asarray(photo) / 257).astype(np.uint8))
    shown = photo.convert("RGBA")
    if recipe.get("colour_profiles") and (profile := photo.info.get("icc_profile")):
        with suppress(ImageCms.PyCMSError):  # a viewer ignores a damaged one
            colours = photo.convert({"CMYK": "CMYK", "L": "L", "LA": "L"}.get(photo.mode, "RGB"))
            colours = ImageCms.profileToProfile(colours, io.BytesIO(profile), ImageCms.createProfile("sRGB"), 0, "RGB")
            shown = Image.merge("RGBA", [*colours.split(), shown.getchannel("A")])
    shown = Image.alpha_composite(Image.new("RGBA", photo.size, "white"), shown)
    return shown.convert("RGB" if recipe["channels"] == 3 else "L")


def preprocess(photo, steps):
    """Return the floats that a graph takes if it was exported without export.preprocess=true."""
    factor, offset = 1, 0
    for step in steps:
        sides = np.array(photo.size)
        match step:
            case {"op": "downscale", "shorter_side": side}:
                photo = photo.resize(tuple(sides * min(side, *sides) // min(sides)), Image.BILINEAR)
            case {"op": "fit", "size": [height, width]}:
                photo = ImageOps.fit(photo, (width, height), Image.BILINEAR)
            case {"op": "resize", "size": size, "max_size": None, "antialias": True, "interpolation": "bilinear"}:
                sides = size[::-1] if isinstance(size, list) else sides * size // min(sides)
                photo = photo.resize(tuple(sides), Image.BILINEAR)
            case {"op": "center_crop", "size": [height, width]}:
                left, top = round((photo.width - width) / 2), round((photo.height - height) / 2)
                photo = photo.crop((left, top, left + width, top + height))
            case {"op": "scale"}:
                factor, offset = factor * step["factor"], offset * step["factor"] + step["offset"]
            case {"op": "normalize", "mean": mean, "std": std}:
                factor, offset = factor / np.array(std), (offset - np.array(mean)) / std
            case _:
                sys.exit(f"This script lacks the step {step}. Export again with export.preprocess=true.")
    return np.float32(np.atleast_3d(photo) * factor + offset).transpose(2, 0, 1)


session = onnxruntime.InferenceSession(sys.argv[1] if sys.argv[2:] else sys.exit(__doc__))
facts = {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}
objective = facts.get("objective", {}).get("_target_", "Classification").rpartition(".")[2]
if not facts.get("preprocess") and objective not in BUILT_IN:
    sys.exit(f"This script does not know the objective {objective}. Export again with export.preprocess=true.")
recipe, table = facts["preprocessing"], csv.writer(sys.stdout, lineterminator="\n")
classes, fitted = np.array(facts["classes"]), facts.get("fitted", {})
names = [output.name for output in session.get_outputs()]  # with familiarity and unfamiliar, if it has them
for number, path in enumerate(sys.argv[2:]):
    photo = read(path, recipe)
    image = np.atleast_3d(photo) if facts.get("preprocess") else preprocess(photo, recipe["steps"])
    outputs = {name: batch[0] for name, batch in zip(names, session.run(names, {"images": image[None]}), strict=True)}
    logits = outputs.pop("logits")
    values = outputs.pop("probabilities") if facts.get("preprocess") else BUILT_IN[objective](logits)
    heading, cells = ["label", "confidence"], [classes[values.argmax()], f"{values.max():.6f}"]
    if "shares" in fitted:  # of the training images that have each label: an image may have several
        said = values >= np.array(fitted.get("thresholds", 0.5))
        cells = [";".join(classes[said]), f"{np.where(said, values, 1 - values).min():.6f}"]
    elif np.array_equal(logits, values):  # numbers, which are not turned into probabilities
        heading, cells = classes, values
    elif values.max() < (facts.get("unsure_below") or 0):
        cells[0] = "unsure"
    table.writerows([["path", *heading, *outputs]] * (number == 0) + [[path, *cells, *outputs.values()]])
