"""The data of the runs in stored/, from integer arithmetic alone. The runs hold its fingerprints: change nothing."""

import io
import tarfile

import numpy as np
from PIL import Image

CLASSES = ("ant", "bee", "wasp")
COUNT = 36


def pixels(number):
    """Noise, with one channel brighter for each class."""
    image = (np.arange(6 * 6 * 3).reshape(6, 6, 3) + 37 * number) ** 2 % 127
    image[..., number % 3] += 3 * number % 64 + 40
    return image.astype(np.uint8)


def label(number):
    return CLASSES[number % 3]


def encoded(number):
    """BMP has no compression, so its bytes are the same with every library."""
    Image.fromarray(pixels(number)).save(buffer := io.BytesIO(), "BMP")
    return buffer.getvalue()


def save(number, file):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(encoded(number))


def write_lines(file, lines):
    file.write_bytes("".join(f"{line}\n" for line in lines).encode())


def write_folders(root):
    """photos/ has a wrapper and split names that must be recognized, and plain/ has neither."""
    for number in range(COUNT + 6):
        split = "Training" if number < COUNT else "Testing"
        save(number, root / "photos" / "insects" / split / label(number) / f"{number}.bmp")
    for number in range(COUNT):
        save(number, root / "plain" / label(number) / f"{number}.bmp")


def write_tables(root):
    groups, tags, sizes = ["file,label,patient_id"], ["file,tags"], ["file,length"]
    for number in range(COUNT):
        file = f"plain/{label(number)}/{number}.bmp"
        groups.append(f"{file},{label(number)},p{number // 3}")
        tags.append(f"{file},{label(number)};{'old' if number % 4 else 'young'}")
        sizes.append(f"{file},{10 * (number % 3) + number / 8}")
    for name, lines in (("groups", groups), ("tags", tags), ("sizes", sizes)):
        write_lines(root / f"{name}.csv", lines)


def write_shards(root):
    (root / "shards").mkdir()
    for shard in range(3):
        with tarfile.open(root / "shards" / f"train-{shard}.tar", "w", format=tarfile.USTAR_FORMAT) as archive:
            for number in range(12 * shard, 12 * shard + 12):
                for suffix, content in (("bmp", encoded(number)), ("cls", str(number % 3).encode())):
                    member = tarfile.TarInfo(f"{number:02}.{suffix}")
                    member.size = len(content)
                    archive.addfile(member, io.BytesIO(content))


def write_data(root):
    for write in (write_folders, write_tables, write_shards):
        write(root)
    numbers = np.arange(COUNT)
    np.savez(root / "arrays.npz", x_train=np.stack(list(map(pixels, numbers))), y_train=numbers % 3)
    for number in range(100, 103):
        save(number, root / "new" / f"{number}.bmp")
