"""loader.decode_on_device: a batch's JPEGs go to the GPU as they are, and torchvision decodes them there together."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torchvision import io  # whose decoders are deprecated, so only those who ask for them meet their names

from trainer.datasets.images.encoded import EncodedImages
from trainer.loading.device import DeviceFinisher, Uplink
from trainer.loading.finishing import Finisher
from trainer.loading.order import Selection
from trainer.loading.plan import draw_in_turn
from trainer.loading.reading import Gathered, Reader
from trainer.transforms.step import Noise

MOST_PIXELS = 1 << 26  # that are whole on the device at a time


def device_reader(reader: Reader, finisher: Finisher) -> "DeviceReader | None":
    """Return a reader that decodes on the device, unless the device, the images or the transform rule it out."""
    if not isinstance(finisher, DeviceFinisher) or finisher.uplink.device.type not in ("cuda", "cpu"):
        return None
    if isinstance(reader.images, EncodedImages) and reader.plan.opening and not reader.plan.stored_size:
        return DeviceReader(reader, reader.images, finisher.uplink)
    return None


@dataclass
class DeviceReader:
    """Gives what `reader` does, on the device. Any file but a plain, upright, sRGB JPEG is left to `reader`."""

    reader: Reader
    images: EncodedImages
    uplink: Uplink

    def __call__(self, selection: Selection) -> Gathered:
        rows, noise = selection.rows, selection.noise
        with self.uplink.selected(), self.uplink.beside_the_model():
            out = torch.empty((len(rows), *self.reader.shape), dtype=torch.uint8, device=self.uplink.device)
            left, files, pixels = np.ones(len(rows), bool), {}, 0
            for index, row in enumerate(rows.tolist()):
                jpeg = self.images.decoding.plain_jpeg(data := self.images.encoded(row))
                # The GPU's decoder may fill in a truncated file without a word.
                if jpeg and jpeg.is_bare and data.endswith(b"\xff\xd9"):
                    files[index] = torch.frombuffer(bytearray(data), dtype=torch.uint8)
                    pixels += jpeg.height * jpeg.width
                if files and (pixels >= MOST_PIXELS or index == len(rows) - 1):
                    for place, image in zip(files, self._decoded(list(files.values())), strict=False):
                        out[place], left[place] = self._sized(image, noise[place : place + 1]), False
                    files, pixels = {}, 0
            if left.any():
                on_host = self.reader.read(rows[left], noise[left]).pixels
                out[torch.from_numpy(left)] = torch.from_numpy(on_host).to(out.device)
        return Gathered(out, np.arange(len(rows), dtype=np.int64))  # type: ignore[arg-type]

    def _decoded(self, files: list[Tensor]) -> list[Tensor]:
        """Return the decoded images, or none if one is refused. The host then reads it, or names it."""
        mode = io.ImageReadMode.RGB if self.images.channels == 3 else io.ImageReadMode.GRAY
        with suppress(RuntimeError):
            # The decoder writes on a stream of its own: pytorch/vision#9606.
            return self.uplink.in_idle_memory(lambda: io.decode_jpeg(files, mode, self.uplink.device))
        return []

    def _sized(self, image: Tensor, noise: Noise) -> Tensor:
        opening, size = self.reader.plan.opening, (image.shape[1], image.shape[2])
        assert opening
        top, left, height, width = opening.part(noise[0, : opening.noise_width], size)
        size = opening.output_size(size)
        images = opening.resampler.resize(image[None, :, top : top + height, left : left + width], size)
        for step, params in draw_in_turn(self.reader.plan.sizing[1:], noise[:, opening.noise_width :], size):
            images = step.apply(images, torch.from_numpy(params).to(images.device))
        return images[0].permute(1, 2, 0)
