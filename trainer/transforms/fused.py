"""Finds the leading steps that one compiled pass can do, and runs them."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from trainer.transforms.kernel import LANES, fused_kernel
from trainer.transforms.step import Params, Size, Step
from trainer.transforms.values import Erase, Scale
from trainer.transforms.window import Window, placed

ALIGNMENT = 64  # bytes


class FusedPass:
    """Runs the first `length` steps on stored uint8 images in one pass: windows, then scales, then one erasure."""

    def __init__(self, steps: Sequence[Step], size: Size, channels: int, *, merges_scales: bool = True) -> None:
        """Take the leading steps that fit in one pass.

        Unless it `merges_scales`, it rounds after each scale as torch's operations do, and takes two at most.
        """
        self.size = self.out_size = size
        self.channels, self.merges_scales = channels, merges_scales
        self.factor: float | None = None  # a first scale that was not merged
        self.windows = 0
        self.padding: Window | None = None
        self.scale: Scale | None = None
        self.erase: Erase | None = None
        self.length = 0
        for step in steps:
            if not self._absorb(step):
                break
            self.length += 1
        if self.scale is None:
            self.length = 0

    def _absorb(self, step: Step) -> bool:
        """Take the step into the pass, or return False."""
        if isinstance(step, Window) and self.scale is None:
            return self._absorb_window(step)
        if isinstance(step, Scale) and self.erase is None:
            return self._absorb_scale(step)
        if isinstance(step, Erase) and self.scale and self.erase is None:
            self.erase = step
            return True
        return False

    def _absorb_window(self, step: Window) -> bool:
        if step.pads(self.out_size):
            # The kernel knows one border: that of the stored image.
            if self.padding or self.out_size != self.size:
                return False
            self.padding = step
        self.windows += 1
        self.out_size = step.output_size(self.out_size)
        return True

    def _absorb_scale(self, step: Scale) -> bool:
        if self.scale is None:
            self.scale = step
        elif self.merges_scales:
            self.scale = self.scale.then(step)
        elif self.factor is None and len(self.scale.scale.values) == 1 and not self.scale.bias.values.any():
            self.factor, self.scale = float(self.scale.scale.values[0]), step
        else:
            return False
        return True

    def compile(self, *, planar: bool) -> None:
        """Compile the kernel that writes N×C×H×W when `planar`, and N×H×W×C otherwise."""
        assert self.scale is not None
        padding = self.padding or Window()
        scale, bias = self.scale.scale.values, self.scale.bias.values
        factor = 1.0 if self.factor is None else self.factor
        fill = padding.fill.values.astype(np.uint8).astype(np.float32) * np.float32(factor) * scale + bias
        values = scale, bias, fill, self.erase.value.values if self.erase else fill
        planar = planar or self.channels == 1
        spread = np.repeat if planar else np.tile
        self._table = np.stack([spread(np.full(self.channels, each, np.float32), LANES) for each in values])
        self._sizes = self.size, self.out_size
        if not self.windows and not self.erase:
            self._sizes = ((1, self.size[0] * self.size[1]),) * 2  # nothing moves, so an image is one long line
        # Streaming pays only when whole vectors write each pixel once.
        self._streams = self._sizes[1][1] % LANES == 0 and padding.border == "constant" and not self.erase
        self._kernel = fused_kernel(self.channels, planar, self._streams, padding.border, factor)

    def run(
        self, pixels: NDArray[np.uint8], rows: NDArray[np.int64], params: Sequence[Params], out: NDArray[np.float32]
    ) -> None:
        """Fill `out`, which starts at a multiple of ALIGNMENT, with the transformed `pixels[rows]`, GIL free."""
        assert not (self._streams and out.size and out.ctypes.data % ALIGNMENT)
        size, out_size = self._sizes
        windows = _one_window(params[: self.windows], len(rows))
        boxes = (params[self.length - 1] if self.erase else np.empty((0, 4))).astype(np.int32, order="C")
        arrays = np.ascontiguousarray(pixels), np.ascontiguousarray(rows), windows, boxes, self._table, out
        self._kernel(*arrays, pixels.size, len(rows), len(boxes), *size, *out_size)


def _one_window(windows: Sequence[Params], count: int) -> NDArray[np.int32]:
    """Return the window on the stored image that shows what these, applied in turn, show."""
    whole = (windows[0] if windows else placed(count)).astype(np.int32, order="C")
    top, left, down, right = whole.T
    for window in windows[1:]:
        inner_top, inner_left, inner_down, inner_right = window.astype(np.int32).T
        top += inner_top * down
        left += inner_left * right
        down *= inner_down
        right *= inner_right
    return whole
