import io

import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps

import trainer
from tests.audit.spoilt import photo
from trainer.config import validate
from trainer.datasets import load_data
from trainer.datasets.images import copies
from trainer.datasets.images.copies import connected, find_copies


def recompressed(image):
    image.save(file := io.BytesIO(), "JPEG", quality=25)
    return Image.open(file)


def pairs_in(images):
    arrays = [np.asarray(image) for image in images]
    found = find_copies(arrays.__getitem__, len(arrays))
    return set(zip(found.copies.tolist(), found.originals.tolist(), strict=True))


CHANGES = {
    "smaller": lambda image: image.resize((100, 75)),
    "squeezed": lambda image: image.resize((224, 224)),
    "recompressed": recompressed,
    "mirrored": ImageOps.mirror,
    "darker": lambda image: ImageEnhance.Brightness(image).enhance(0.7),
    "grey": lambda image: image.convert("L").convert("RGB"),
    "all": lambda image: recompressed(ImageOps.mirror(image).resize((160, 120))),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.slow
def test_a_changed_copy_is_matched_with_its_original_alone(change, monkeypatch):
    monkeypatch.setattr(copies, "BLOCK_ENTRIES", 500)
    images = [photo(seed, (170, 110, 110), (320, 240)) for seed in range(60)]
    assert pairs_in([*images, *map(CHANGES[change], images[::6])]) == {(60 + at, 6 * at) for at in range(10)}


def test_the_same_shape_in_another_colour_and_blank_images_are_no_copies():
    assert not pairs_in(
        [photo(0, (170, 110, 110)), photo(0, (110, 110, 170)), *[Image.new("RGB", (9, 9), "white")] * 2]
    )


def test_images_of_one_layout_differ_by_their_details():
    images = [Image.blend(photo(0), photo(seed), 0.15) for seed in range(1, 200)]
    assert pairs_in([*images, images[7]]) == {(199, 7)}


def test_floats_and_bands_are_compared_too():
    images = list(np.random.default_rng(0).normal(size=(20, 16, 16, 5)).astype(np.float32))
    assert pairs_in([*images, images[3][:, ::-1]]) == {(20, 3)}


def test_many_copies_of_one_image_make_one_group_from_few_pairs():
    pairs = pairs_in([photo(0)] * 50 + [photo(seed) for seed in range(1, 50)])
    assert len(pairs) <= 150 and connected(99, pairs).tolist() == [0] * 50 + list(range(50, 99))


@pytest.mark.parametrize("split", ["dataset.val_fraction=0.3", "dataset.fold=1"])
@pytest.mark.slow
def test_training_can_keep_copies_and_their_groups_on_one_side(tmp_path, split):
    lines = ["file,label,patient"]
    for number in range(60):
        (ImageOps.mirror(photo(number // 2)) if number % 2 else photo(number // 2)).save(tmp_path / f"{number}.jpg")
        lines.append(f"{number}.jpg,{'ab'[number // 4 % 2]},p{number - number % 4 if number % 2 else number + 100}")
    (tmp_path / "table.csv").write_text("\n".join(lines))
    data = ["dataset=csv", f"dataset.file={tmp_path / 'table.csv'}", "dataset.group_column=patient", split]

    def held_of_each_four(*more):
        held = load_data(validate(trainer.compose([*data, *more])).dataset).val.rows
        return set(np.bincount(held // 4).tolist())

    assert held_of_each_four("dataset.group_duplicates=true") == held_of_each_four() == {0, 4}
    assert held_of_each_four("dataset.group_duplicates=false") != {0, 4}
