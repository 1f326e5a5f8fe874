import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import ConcatDataset, DataLoader, Subset
from torchvision.datasets import ImageFolder

import trainer
from tests.datasets.image_files import all_pixels, write_files
from tests.datasets.own_datasets import LABELS, PIXELS, LikeTorchvision, Plain
from trainer.config import validate
from trainer.datasets import ArrayImages, load_data
from trainer.datasets.sources.given import from_objects
from trainer.errors import UserError


def config(name, *overrides):
    return trainer.compose(["dataset=custom", f"dataset._target_=tests.datasets.own_datasets.{name}", *overrides])


def load(name, *overrides):
    return load_data(validate(config(name, *overrides)).dataset)


def wrap(train, **others):
    return from_objects({"train": train, **others}, None, "auto", "")


@pytest.mark.parametrize("form", ["pil", "array", "tensor", "to_tensor", "whole_floats"])
def test_items_of_any_form_give_the_same_pixels(form):
    data = load("Plain", f"+dataset.form={form}")
    assert all_pixels(data.train.images) == PIXELS.tolist() and data.train.images.read(0).dtype == np.uint8
    assert (data.classes, data.train.labels.tolist(), len(data.val), data.test) == (["0", "1", "2"], LABELS, 4, None)
    assert data.train.images.runs_user_code


@pytest.mark.slow
def test_root_download_and_train_reach_a_class_that_takes_them():
    words = ["dataset.root=here", "dataset.download=false", "dataset.val_args={root:there}"]
    with pytest.raises(UserError, match="40 of the 40 training images have a copy in val or test"):
        load("LikeTorchvision", *words)
    data = load("LikeTorchvision", *words, "dataset.overlap=keep")
    given = [split.images.dataset.given for split in data.splits.values()]
    assert given == [("here", True, False), ("there", False, False), ("here", False, False)]
    assert data.classes == ["one", "two", "three"]
    with pytest.raises(UserError, match=r"dataset\.from is not an argument"):
        load("Plain", "+dataset.from=pil")


def test_what_a_target_draws_depends_only_on_the_split_seed():
    before = torch.get_rng_state()
    first, again, other = (load("random_half", f"dataset.split_seed={seed}").train.images for seed in (0, 0, 1))
    assert first.fingerprint() == again.fingerprint() != other.fingerprint()
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.slow
def test_random_items_vary_by_epoch_and_not_by_worker_count():
    def epochs(workers):
        options = ["+dataset.form=noisy", "loader.shuffle=false", f"loader.num_workers={workers}"]
        with trainer.build_loaders(config("Plain", *options)) as loaders:
            return [torch.cat([images for images, _ in loaders.train]) for _ in range(2)]

    inline, in_workers = epochs(0), epochs(1)
    assert all(map(torch.equal, inline, in_workers)) and not torch.equal(*inline)


@pytest.mark.parametrize("more", [[], ["+dataset.as_pil=true"], ["dataset.preload=true"]])
def test_a_range_is_fitted_to_deep_items(more):
    data = load("twelve_bits", *more)
    assert data.details["fitted"] == {"value_range": [0, 4095]}
    assert np.abs(np.array(all_pixels(data.train.images)) - PIXELS[..., :1]).max() <= 1


def test_a_range_is_ours_only_where_the_target_has_none_or_is_given_its_own():
    assert load("twelve_bits", "dataset.value_range=null").train.images.read(0).max() < 1 / 16
    with pytest.raises(UserError, match=r"\+dataset\.args\.value_range"):
        load("twelve_bits", "dataset.value_range=[0,8191]")
    data = load("twelve_bits", "dataset.value_range=[0,8191]", "+dataset.args.value_range=null")
    assert np.max(all_pixels(data.train.images)) == 127


def test_preloading_gives_one_array():
    images = load("Plain", "dataset.preload=true").train.images
    assert isinstance(images, ArrayImages) and (images.pixels == PIXELS).all()


def test_a_list_of_labels_saves_the_pass_even_through_wrappers():
    inner = LikeTorchvision("")
    data = wrap(ConcatDataset([Subset(inner, range(39, -1, -1))] * 5))
    assert data.train.labels.tolist() == LABELS[::-1] * 5 and data.classes == ["one", "two", "three"]
    assert inner.reads < 50


def test_a_wrong_list_of_labels_is_never_trained_on():
    dataset = LikeTorchvision("")
    dataset.targets = LABELS[1:] + LABELS[:1]
    assert wrap(dataset).train.labels.tolist() == LABELS
    dataset.targets = [0, 2, *LABELS[2:]]
    with pytest.raises(UserError, match=r"item 1 of the train data set has the label 1, and .* says 2"):
        all_pixels(wrap(dataset).train.images)


def test_a_class_missing_from_an_image_folder_shifts_no_label(tmp_path):
    write_files(tmp_path, "train/cat/1.png", "train/dog/1.png", "val/dog/1.png")
    data = wrap(ImageFolder(tmp_path / "train"), val=ImageFolder(tmp_path / "val"))
    assert (data.classes, data.val.labels.tolist()) == (["cat", "dog"], [1])


def test_dicts_names_and_grey_among_colour():
    data = wrap([{"image": Image.new(mode, (6, 5), "white"), "label": mode} for mode in ("P", "L", "RGBA")])
    assert data.classes == ["L", "P", "RGBA"]
    assert all_pixels(data.train.images) == np.full((3, 5, 6, 3), 255).tolist()


def test_a_list_of_palette_images_gives_their_colours():
    image = Image.new("RGB", (6, 5), "red").quantize()
    assert wrap(([image, image], [0, 1])).train.images.read(1)[0, 0].tolist() == [255, 0, 0]


def test_an_item_outside_the_range_of_the_others_is_named():
    items = [(image / 255, label) for image, label in zip(PIXELS, LABELS, strict=True)]
    items[1] = (PIXELS[1] * 1.0, 1)
    with pytest.raises(UserError, match=r"item 1 .* one range"):
        all_pixels(wrap(items).train.images)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (DataLoader(Plain()), "is a DataLoader"),
        (PIXELS, "is a ndarray"),
        ([], "is empty"),
        (list(PIXELS), r"must be \(image, label\)"),
        (Plain("unknown"), "item 0 of the train data set failed with KeyError"),
        (([PIXELS[0], PIXELS[1, :4]], [0, 1]), "do not form one array"),
    ],
    ids=range(6),
)
def test_what_is_not_a_data_set_is_refused(given, message):
    with pytest.raises(UserError, match=message):
        wrap(given)
