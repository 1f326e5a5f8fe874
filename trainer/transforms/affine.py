"""RandomAffine, and RandomRotation as a case of it."""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from trainer.transforms.step import Constant, Noise, Params, Size, Span, Step, spread


@dataclass
class Affine(Step):
    """Rotates, scales, shears and shifts an image.

    Parameters are a 2×3 matrix, row by row, from an output pixel's (x, y, 1) to where it is read in the input.
    """

    degrees: Span  # clockwise
    translate: tuple[float, float] = (0, 0)  # the most, as shares of the width and the height
    scale: Span = (1, 1)
    shear_x: Span = (0, 0)
    shear_y: Span = (0, 0)
    center: tuple[float, float] | None = None  # x, y
    bilinear: bool = False
    fill: Constant = field(default_factory=lambda: Constant([0]))
    noise_width = 6

    def draw(self, noise: Noise, size: Size) -> Params:
        reach_x, reach_y = self.translate[0] * size[1], self.translate[1] * size[0]
        spans = self.degrees, self.shear_x, self.shear_y, (-reach_x, reach_x), (-reach_y, reach_y), self.scale
        values = spread(noise, spans).T
        angle, shear_x, shear_y = np.radians(values[:3])
        shift_x, shift_y = np.rint(values[3:5])

        # The inverse of: about the centre, shear, rotate and scale; then shift.
        yy, yx = np.cos(angle - shear_y) / np.cos(shear_y), -np.sin(angle - shear_y) / np.cos(shear_y)
        xx, xy = np.cos(angle) + yx * np.tan(shear_x), np.sin(angle) + yy * np.tan(shear_x)
        xx, xy, yx, yy = np.array([xx, xy, yx, yy]) / values[5]
        center_x, center_y = np.subtract(self.center or (size[1] / 2, size[0] / 2), 0.5)
        x, y = center_x + shift_x, center_y + shift_y
        return np.array([xx, xy, center_x - xx * x - xy * y, yx, yy, center_y - yx * x - yy * y], np.float32).T.copy()

    def meets_ties(self, size: Size) -> bool:
        """Return whether whole lines may be read midway between two pixels.

        There only torchvision's own rounding gives its choice. It takes a fixed, round angle, and a warp that does not
        move the grid of pixels onto itself.
        """
        if self.degrees[0] != self.degrees[1] or self.degrees[0] % 15:
            return False
        if self.scale[0] == self.scale[1] != 1 or any(a == b != 0 for a, b in (self.shear_x, self.shear_y)):
            return True
        turn = Affine(self.degrees, center=self.center).draw(np.zeros((1, self.noise_width)), size)
        return not np.allclose(turn, turn.round(), rtol=0, atol=1e-3)

    def apply(self, images: Tensor, params: Tensor) -> Tensor:
        height, width = images.shape[2:]
        columns, rows = torch.arange(width, device=images.device), torch.arange(height, device=images.device)[:, None]
        xx, xy, x0, yx, yy, y0 = params[:, :, None, None].unbind(1)
        xs, ys = xx * columns + (xy * rows + x0), yx * columns + (yy * rows + y0)
        fill = self.fill.on(images.device)[:, None, None]
        sample = _bilinear if self.bilinear else _nearest
        return sample(images, xs, ys, fill)


def _nearest(images: Tensor, xs: Tensor, ys: Tensor, fill: Tensor) -> Tensor:
    count, channels, height, width = images.shape
    if images.dtype == torch.uint8:
        fill = fill.round()
    # Whatever falls outside is clamped onto a frame of the fill colour, which is cheaper than a mask.
    framed = images.new_empty(count, channels, height + 2, width + 2).copy_(fill)
    framed[:, :, 1:-1, 1:-1] = images
    xs, ys = xs.round_().clamp_(-1, width).int(), ys.round_().clamp_(-1, height).int()
    offsets = ys.mul_(width + 2).add_(xs).add_(width + 3).flatten(1).long()
    return framed.flatten(2).gather(2, offsets[:, None].expand(-1, channels, -1)).view(images.shape)


def _bilinear(images: Tensor, xs: Tensor, ys: Tensor, fill: Tensor) -> Tensor:
    height, width = images.shape[2:]
    grid = torch.stack([(xs + 0.5).mul_(2 / width).sub_(1), (ys + 0.5).mul_(2 / height).sub_(1)], 3)
    planes = images.to(torch.float32, memory_format=torch.contiguous_format)
    sampled = torch.nn.functional.grid_sample(planes, grid, align_corners=False)
    inside = _share_inside(xs, width).mul_(_share_inside(ys, height))
    blended = sampled.sub_(fill).mul_(inside[:, None]).add_(fill)
    return blended.round_().to(torch.uint8) if images.dtype == torch.uint8 else blended


def _share_inside(places: Tensor, length: int) -> Tensor:
    return (length - places).minimum(places + 1).clamp_(0, 1)
