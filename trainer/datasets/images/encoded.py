"""Images that are stored as the bytes of image files, wherever those lie."""

from abc import abstractmethod

from trainer.datasets.base import Images, Pixels
from trainer.datasets.images.decode import Decoding


class EncodedImages(Images):
    """They are decoded each time they are read."""

    decoding: Decoding

    @abstractmethod
    def encoded(self, row: int) -> bytes: ...

    def read(self, row: int) -> Pixels:
        return self.decoding.decode(self.encoded(row), f"in {self.name(row)}")
