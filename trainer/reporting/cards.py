"""Numbers, pictures, text and curves in the form in which TensorBoard takes them."""

import io
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from tensorboard.compat.proto.summary_pb2 import Summary
from torch.utils.tensorboard import summary as summaries

from trainer.config.environment import with_references
from trainer.console import printable


def scalars(values: Mapping[str, float]) -> Summary:
    """Return one event for all the values, which costs a tenth of one for each."""
    return Summary(value=[Summary.Value(tag=printable(tag), simple_value=value) for tag, value in values.items()])


def picture(tag: str, image: Image.Image) -> Summary:
    png = io.BytesIO()
    image.save(png, "PNG", compress_level=1)
    encoded = Summary.Image(height=image.height, width=image.width, colorspace=3, encoded_image_string=png.getvalue())
    return Summary(value=[Summary.Value(tag=tag, image=encoded)])


def text(tag: str, *paragraphs: str) -> Summary:
    return summaries.text(tag, with_references("\n\n".join(paragraphs)))


def pr_curve(tag: str, true: NDArray[Any], false: NDArray[Any]) -> Summary:
    """Return a precision-recall curve from the counts of true and false positives at even thresholds from 0 to 1."""
    precision, recall = true / np.maximum(true + false, 1), true / max(true[0], 1)
    counts = true, false, false[0] - false, true[0] - true
    return summaries.pr_curve_raw(printable(tag), *counts, precision, recall, len(true))


def table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [heading, ["---"] * len(heading), *(map(literal, row) for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def literal(words: str) -> str:
    """Return Markdown that shows `words` as they are."""
    markup = r"[\\`*\[\]<>&|#]|\b_+|_+\b"
    shown = printable(with_references(words), keep="")  # now, as a value cannot be found once it is escaped
    return re.sub(markup, lambda found: "".join(f"&#{ord(each)};" for each in found[0]), shown)
