"""What to do about files that a reader does not read, by their extension."""

from collections.abc import Iterable
from pathlib import PurePath

SMALL_SHARE = 0.1  # of the images, which may be left out without a question
READ_THE_REST = "or set dataset.strict_reading=false to go on without them."
UNREAD_IMAGES = (
    *(".arw", ".cr2", ".cr3", ".dng", ".nef", ".orf", ".raf", ".rw2"),
    *(".dcm", ".exr", ".ico", ".j2k", ".jp2", ".jpx", ".jxl", ".pbm", ".pcx", ".pnm", ".psd", ".qoi", ".svg", ".tga"),
)
_WAYS_ON = {
    ".parquet": "Read them with dataset=parquet.",
    ".npz .npy": "Read them with dataset=arrays dataset.file=PATH.",
    ".arrow": "Open them with Hugging Face's load_from_disk, and write each split with to_parquet for dataset=parquet.",
    ".h5 .hdf5 .mat .pkl .pt": "Save their images and labels with np.savez, for dataset=arrays.",
    ".tfrecord .tfrecords .tfrec .rec .mdb .beton .mds": "Wrap their own library's reader for dataset=custom.",
    " ".join(UNREAD_IMAGES): "Convert them to PNG, JPEG or TIFF.",
    ".mp4 .avi .mov .mkv": "Save their frames as images, in a folder for each video.",
}


def way_on(names: Iterable[str]) -> str:
    """Name the first format of these files that has another way in, and give that. Empty if there is none."""
    found = {PurePath(f"_{name}").suffix.lower().partition("-")[0] for name in names}  # as in .tfrecord-00000-of-00004
    ways = ((each, way) for extensions, way in _WAYS_ON.items() for each in extensions.split() if each in found)
    return next((f"It holds {extension} files. {way}" for extension, way in ways), "")
