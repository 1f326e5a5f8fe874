"""Label photos without torch (pip install onnxruntime pillow): python predict_onnx.py model.onnx photo.jpg ..."""

import csv
import io
import json
import sys
from contextlib import suppress

import numpy as np
import onnxruntime
from PIL import Image, ImageCms, ImageOps

session = onnxruntime.InferenceSession(sys.argv[1] if sys.argv[2:] else sys.exit(__doc__))
facts = {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}
if not facts.get("preprocess"):
    sys.exit("This file takes preprocessed floats. Export it again with export.preprocess=true.")
recipe, table = facts["preprocessing"], csv.writer(sys.stdout, lineterminator="\n")
classes, fitted = np.array(facts["classes"]), facts["fitted"]
for number, path in enumerate(sys.argv[2:]):
    photo = ImageOps.exif_transpose(Image.open(path))
    if photo.mode.startswith(("I", "F")) or recipe.get("value_range") or recipe["channels"] not in (1, 3):
        sys.exit(f"{path}: this script is for 8-bit photos. Bring other values to 0..255 yourself.")
    if recipe.get("colour_profiles") and (profile := photo.info.get("icc_profile")):
        with suppress(ImageCms.PyCMSError):  # a viewer ignores a damaged one
            mode = "RGBA" if photo.mode == "RGBA" else "RGB"
            photo = ImageCms.profileToProfile(photo, io.BytesIO(profile), ImageCms.createProfile("sRGB"), 0, mode)
    photo = Image.alpha_composite(Image.new("RGBA", photo.size, "white"), photo.convert("RGBA"))
    pixels = np.atleast_3d(photo.convert("RGB" if recipe["channels"] == 3 else "L"))
    (logits,), (values,) = session.run(["logits", "probabilities"], {"images": pixels[None]})
    heading, cells = ["label", "confidence"], [classes[values.argmax()], f"{values.max():.6f}"]
    if "shares" in fitted:  # of the training images that have each label: an image may have several
        said = values >= np.array(fitted.get("thresholds", 0.5))
        cells = [";".join(classes[said]), f"{np.where(said, values, 1 - values).min():.6f}"]
    elif np.array_equal(logits, values):  # numbers, which are not turned into probabilities
        heading, cells = classes, values
    table.writerows([["path", *heading]] * (number == 0) + [[path, *cells]])
