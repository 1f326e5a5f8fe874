"""Copies and subjects stay on one side of every split, whatever the source."""

import json
import shlex
from itertools import product
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image, ImageDraw
from torchvision.datasets import ImageFolder
from torchvision.transforms import RandomCrop

import trainer
from tests.datasets.image_files import encode
from tests.datasets.scenes import UNGUARDED, scene, shot, subjects, write
from tests.datasets.sources.shards.making import needs_rclone, served, write_tar
from trainer.cli import main
from trainer.config import validate
from trainer.datasets import leaks, load_data, read_data
from trainer.datasets.base import ArrayImages
from trainer.datasets.images.crops import crops
from trainer.datasets.images.near_copies import near_copies
from trainer.datasets.images.sketches import sketch
from trainer.datasets.sources.given import from_objects
from trainer.datasets.stored_manifest import StoredManifest
from trainer.datasets.targets.classes import CLASSES
from trainer.errors import UserError
from trainer.objectives.base import share_interval


def unrelated(subject, number):
    return scene([subject, number, 3])


def load(*overrides):
    return load_data(validate(trainer.compose(list(overrides))).dataset)


def group_sizes(data):
    return set(np.unique(data.train.groups, return_counts=True)[1].tolist())


@pytest.mark.parametrize(
    "template",
    [
        "{c}/patient_{s}/{n}.png",
        "{c}/clip{half}/{n}.png",  # the numbers start again in each class
        "{c}/{s}_visit{n}/scan.png",
        "{c}/x/{s}/y{n}/scan.png",
        "{c}/img_{n}_p{s}_left.png",
        "{c}/p{s}s{n}.png",
        "{any}/{s}-{n}.png",  # each has images in both classes
    ],
)
@pytest.mark.slow
def test_subjects_are_found_anywhere_in_a_path(tmp_path, template):
    data = load(*write(tmp_path, subjects(template)))
    assert group_sizes(data) == {4} and len(data.val) == 8 and "grouped by" in data.source
    assert not set(data.train.groups[data.train.rows]) & set(data.val.groups[data.val.rows])


@pytest.mark.parametrize("template", ["{c}/batch_{s}/{n}.png", "{c}/{c}_2024{s:04}_1{n}{s}.png", "{c}/{c}{s}{n}.png"])
@pytest.mark.slow
def test_names_alone_group_nothing(tmp_path, template):
    data = load(*write(tmp_path, subjects(template, make=unrelated)))
    assert data.train.groups is None and data.source == str(tmp_path) and not data.warnings


@pytest.mark.parametrize("strays", [2, 6])
@pytest.mark.slow
def test_a_few_odd_images_with_odd_names_make_no_subject_of_the_rest(tmp_path, strays):
    odd = {f"{'ab'[n % 2]}/{'x' * (n + 1)}.png": shot(n + 10, 0) for n in range(2 * strays)}
    assert load(*write(tmp_path, subjects("{c}/{n}.png", count=2, each=30) | odd)).train.groups is None


def test_frames_that_are_counted_within_tracks_need_not_look_alike(tmp_path):
    assert group_sizes(load(*write(tmp_path, subjects("{c}/{s:03}_{n:03}.png", make=unrelated)))) == {4}


def test_altered_images_stay_with_the_original_whose_number_they_end_in(tmp_path):
    images = {
        f"{'ab'[s % 2]}/{prefix}{s}.png": shot(s, n)
        for s in range(30)
        for n, prefix in enumerate(["", "turned_", "zoomed_"])
    }
    assert group_sizes(load(*write(tmp_path, images))) == {3}


@pytest.mark.parametrize("kind", ["folder", "shards"])
@pytest.mark.parametrize("make", [shot, unrelated])
def test_bursts_in_one_running_number_stay_together(tmp_path, kind, make):
    rows = [
        (side, s % 2, make(s + first, n))
        for side, first in (("train", 0), ("test", 50))
        for s in range(30)
        for n in range(7)
    ]
    if kind == "folder":
        write(tmp_path, {f"{side}/{label}/IMG_{at}.png": pixels for at, (side, label, pixels) in enumerate(rows)})
    else:
        for own in (rows[:210], rows[210:]):  # the keys start again
            pairs = [((f"{at}.png", encode(row[2])), (f"{at}.cls", row[1])) for at, row in enumerate(own)]
            write_tar(tmp_path / f"{own[0][0]}-0.tar", [each for pair in pairs for each in pair])
    data = load(f"dataset={kind}", f"dataset.root={tmp_path}")
    assert len(data.train) + len(data.val) == 210
    if make is unrelated:
        assert data.train.groups is None
    else:
        assert "grouped by bursts" in data.source and {size % 7 for size in group_sizes(data)} == {0}


@pytest.mark.slow
def test_a_few_sets_in_each_class_stop_the_run_with_both_readings(tmp_path):
    words = write(tmp_path, subjects("{c}/take{s}/{n}.png", count=6, each=8))
    with pytest.raises(UserError, match=r"dataset\.group_pattern=null") as error:
        load(*words)
    (override,) = shlex.split(str(error.value).split("whole ones with ")[1].split(". If")[0])
    assert np.bincount((val := load(*words, override).val).labels[val.rows]).tolist() == [8, 8]
    assert len(load(*words, "dataset.group_pattern=null").val) == 5


@pytest.mark.parametrize("strays", [1, 4])
@pytest.mark.slow
def test_a_few_strays_with_other_names_make_no_set_of_the_rest(tmp_path, strays):
    images = subjects("{c}/{n}.png", count=2, each=50)
    images |= {f"{c}/odd{'x' * n}.png": shot(10 + n + ord(c) * 9, 0) for c in "ab" for n in range(strays)}
    data = load(*write(tmp_path, images))
    assert data.train.groups is None and len(data.val) >= 10


@pytest.mark.slow
def test_two_spellings_of_a_class_are_not_two_subjects(tmp_path):
    images = {f"{name}/{n}.png": shot(s, n) for s, name in enumerate(["cat", " cat", "dog"]) for n in range(10)}
    assert load(*write(tmp_path, images), "dataset.similar_labels=merge").train.groups is None


@pytest.mark.slow
def test_a_pattern_decides_by_hand(tmp_path):
    words = write(tmp_path, subjects("{c}/{s}x{n}y.png", make=unrelated))
    assert group_sizes(load(*words, r"dataset.group_pattern=^(\d+)x")) == {4}
    for override, message in [
        ("group_pattern=nobody", "matches no path. They look like a/0x0y.png"),
        ("group_pattern='('", "not a regular expression"),
        ("group_column=patient", "no such column"),
    ]:
        with pytest.raises(UserError, match=message):
            load(*words, f"dataset.{override}")


@pytest.mark.slow
def test_overlap_leaves_the_training_side_and_is_counted(tmp_path):
    images = subjects("train/{c}/p{s}/{n}.png") | {f"test/a/p0/{n}.png": shot(0, n + 10) for n in range(3)}
    words = write(tmp_path, images | {"test/b/new/1.png": shot(5, 0)[:, ::-1], "test/a/p77/1.png": shot(77, 0)})
    data = load(*words)
    assert (data.details["overlap"], len(data.train) + len(data.val), len(data.test)) == (5, 75, 5)
    assert "5 of the 80 training images have a copy or the same subject" in data.warnings[0]
    assert len((kept := load(*words, "dataset.overlap=keep")).train) + len(kept.val) == 80


def test_copies_within_the_test_split_are_one_group_for_its_interval():
    items = [(scene(n), n % 2) for n in range(40)]
    data = load_given(train=items[:30], test=[*items[30:], (scene(30)[:, ::-1], 0)])
    assert len(set(data.test.groups)) == 10
    assert data.val.rows.tolist() == load_given(train=items[:30]).val.rows.tolist()


def with_validation_in_test(shared):
    """Return rows as `leaky_rows` does. Of six subjects in val, so many are in test too, every other one as a copy."""
    sides = {"train": range(20), "val": range(20, 26), "test": range(26, 32)}
    rows = [(side, s % 2, f"v{s}", shot(s, n)) for side, own in sides.items() for s in own for n in range(3)]
    rows += [("test", s % 2, f"v{s}", shot(s, 9)) for s in range(20, 20 + shared, 2)]
    return rows + [("test", s % 2, f"w{s}", shot(s, n)) for s in range(21, 20 + shared, 2) for n in range(3)]


@pytest.mark.parametrize("kind", ["folder", "csv", "parquet", "shards", "arrays"])
@pytest.mark.parametrize(("shared", "sizes"), [(2, (60, 12, 22)), (6, (54, 6, 30))])
@pytest.mark.slow
def test_validation_images_that_the_test_split_shares_choose_nothing(tmp_path, kind, shared, sizes):
    words = as_source(kind, tmp_path / "data", with_validation_in_test(shared))
    config = validate(trainer.compose(words)).dataset
    data = load_data(config)
    assert tuple(map(len, data.splits.values())) == sizes and data.details["val_overlap"] == 3 * shared
    assert f"{3 * shared} of the 18 validation images have a copy or the same subject" in data.warnings[-1]
    manifest = StoredManifest.of(data, config)
    again = manifest.reopen(config, CLASSES, strict=True) or manifest.divide(
        read_data(config, CLASSES), config, CLASSES
    )
    for name, split in data.splits.items():
        assert again.splits[name].rows.tolist() == split.rows.tolist()
        assert again.splits[name].groups.tolist() == split.groups.tolist()  # which the interval counts
    if kind == "arrays":
        assert len(load(*words, "dataset.overlap=keep").val) == 18
        assert "val_overlap" not in load(*words, "dataset.fold=0").details


@pytest.mark.slow
def test_names_that_start_again_in_another_split_are_no_overlap(tmp_path):
    others = subjects("test/{c}/clip{half}/{n}.png", count=8, make=lambda s, n: shot(s + 100, n))
    data = load(*write(tmp_path, subjects("train/{c}/clip{half}/{n}.png") | others))
    assert group_sizes(data) == {4} and "overlap" not in data.details


@pytest.mark.slow
def test_overlap_that_would_empty_a_class_stops_the_run(tmp_path):
    images = {f"train/{'ab'[n % 2]}/{n}.png": scene(n) for n in range(6)}
    words = write(tmp_path, images | {f"test/a/{n}.png": scene(n) for n in (0, 2, 4)})
    with pytest.raises(UserError, match=r"none of a would be left.*dataset\.overlap=keep"):
        load(*words)


@pytest.mark.slow
def test_flat_and_unreadable_images_are_nobodys_copies(tmp_path):
    flat = {
        f"{split}/{c}/{n}.png": np.full((9, 9, 3), n * 90, np.uint8)
        for split in ("train", "val")
        for c in "ab"
        for n in range(3)
    }
    words = write(tmp_path, flat)
    (tmp_path / "train/a/broken.png").write_bytes(b"broken")
    data = load(*words, "dataset.cache=false")
    assert len(data.train) == 7 and data.train.groups is None


@pytest.mark.slow
def test_a_chain_of_copies_is_one_group_and_stays_in_training(tmp_path):
    fades = [(scene(1000) * (1 - n / 23) + scene(1001) * (n / 23)).astype(np.uint8) for n in range(24)]
    images = fades + [scene(n) for n in range(88)]
    words = write(tmp_path, {f"{'ab'[n >= 56]}/{n}.png": each for n, each in enumerate(images)})
    for seed in range(8):
        data = load(*words, f"dataset.split_seed={seed}")
        assert group_sizes(data) == {1, 24} and len(data.val) == 9


def test_copies_are_found_among_many_however_they_were_changed():
    pixels = np.stack([scene(n, 48) for n in range(1500)])
    changes = [
        np.rot90,
        lambda each: each[:, ::-1] // 2 + 60,
        lambda each: np.asarray(Image.fromarray(each).convert("L").convert("RGB")),
        lambda each: np.asarray(Image.fromarray(each).resize((30, 30)).resize((48, 48))),
    ]
    pixels = np.concatenate([pixels, [changes[n % 4](pixels[n]) for n in range(200)]])
    pairs = near_copies(sketch(ArrayImages(pixels), np.arange(1700)), 2)
    assert pairs.tolist() == [[1500 + n, n] for n in range(200)]


def photo(seed):
    """A scene in colours of its own."""
    return Image.fromarray(shot(seed, 0)).resize((120, 96), Image.Resampling.BICUBIC)


@pytest.mark.parametrize(
    "change",
    [
        lambda image: image.crop((12, 4, 116, 88)),
        lambda image: image.crop((12, 0, 108, 96)),  # the square in the middle
        lambda image: image.crop((0, 10, 100, 96)).transpose(Image.Transpose.FLIP_LEFT_RIGHT).point(lambda v: v * 0.9),
        lambda image: image.rotate(7, Image.Resampling.BILINEAR).crop((6, 6, 114, 90)),
    ],
)
def test_crops_and_slight_rotations_are_found_and_nothing_else(change):
    images = [photo(n) for n in range(300)] + [change(photo(n)) for n in range(50)]
    pixels = np.stack([np.asarray(each.resize((64, 64))) for each in images])
    found = {(min(pair), max(pair)) for pair in crops(sketch(ArrayImages(pixels), np.arange(350)), 2).tolist()}
    assert found <= {(n, 300 + n) for n in range(50)} and len(found) >= 45


@pytest.mark.slow
def test_crops_stay_on_one_side_of_a_split_and_are_not_scored_as_new(tmp_path):
    boxes = (0, 0, 120, 96), (0, 0, 108, 86), (10, 8, 120, 96)
    cells = enumerate(np.random.default_rng(0).permutation(list(product(range(40), range(3)))).tolist())
    images = {f"train/{'ab'[s % 2]}/{n}.png": photo(s).crop(boxes[box]) for n, (s, box) in cells}
    images |= {"test/a/1.png": photo(0).crop((6, 0, 114, 88)), "test/b/2.png": photo(99)}
    config = validate(trainer.compose(write(tmp_path / "old", images))).dataset
    data = load_data(config)
    assert data.details["overlap"] == 3 and set(
        np.unique(data.train.groups[data.train.rows], return_counts=True)[1]
    ) == {3}
    new = load(
        *write(tmp_path / "new", {f"{'ab'[s % 2]}/{s}.png": photo(s).crop((8, 3, 116, 92)) for s in range(30, 50)}),
        *UNGUARDED,
        "dataset.val_fraction=0",
    )
    seen = StoredManifest.of(data, config).known.recognize(new, new.train, config)
    subjects = {int(Path(new.train.images.name(row)).stem) for row in new.train.rows[seen]}
    assert subjects <= set(range(30, 40)) and len(subjects) >= 8  # the others were held out


def test_a_pattern_that_a_whole_class_shows_in_any_place_is_no_crop():
    random = np.random.default_rng(0)
    pixels = [
        np.asarray(photo(n % 8))[y : y + 80, x : x + 100] for n, (y, x) in enumerate(random.integers(0, 16, (96, 2)))
    ]
    sketches = sketch(ArrayImages(np.stack(pixels)), np.arange(96))
    assert len(crops(sketches, 1)) > 48 and len(crops(sketches, 8)) < 8


def test_simple_drawings_that_are_alike_by_chance_are_few():
    random, pixels = np.random.default_rng(0), []
    for _ in range(600):
        ImageDraw.Draw(image := Image.new("L", (112, 112))).line(
            (random.normal([56, 20, 56, 92], 6)).tolist(), 255, random.integers(6, 16)
        )
        pixels.append(np.asarray(image.reduce(4))[:, :, None])
    sketches = sketch(ArrayImages(np.stack(pixels)), np.arange(600))
    assert len(near_copies(sketches, 1)) < 0.06 * 600 and not len(crops(sketches, 1))


@pytest.mark.slow
def test_a_file_is_sketched_again_only_when_it_changes(tmp_path, capsys):
    words = write(tmp_path, subjects("{c}/{s}-{n}.png", make=unrelated))
    load(*words)
    write(tmp_path, {"a/new.png": scene(1), "b/1-0.png": scene(1)})
    assert group_sizes(load(*words)) == {1, 2}
    assert "Comparing 2 images" in "".join(capsys.readouterr())


def load_given(*overrides, **splits):
    return load_data(
        validate(trainer.compose(["dataset=given", *overrides])).dataset, from_objects(splits, None, "auto", "")
    )


def test_the_files_of_a_users_dataset_show_copies_and_subjects_whatever_its_transform(tmp_path):
    write(tmp_path, subjects("train/{c}/p{s}/{n}.png") | {f"test/{'ab'[s]}/x.png": shot(s, 0)[::-1] for s in (0, 1)})
    data = load_given(**{name: ImageFolder(tmp_path / name, RandomCrop(8)) for name in ("train", "test")})
    assert group_sizes(data) == {4} and data.details["overlap"] == 2


@pytest.mark.slow
def test_one_copy_among_the_many_items_of_a_users_dataset_is_found():
    items = [(scene(n), n % 2) for n in range(6000)]
    assert load_given(train=items, test=[(scene(5990)[:, ::-1], 0), (scene(9999), 1)]).details["overlap"] == 1


def test_too_many_images_to_compare_are_refused_with_a_way_on(monkeypatch):
    monkeypatch.setattr(leaks, "MOST_IMAGES", 30)
    items = [(scene(n), n % 2) for n in range(40)]
    with pytest.raises(UserError, match="40 images are too many") as error:
        load_given(train=items)
    assert len(load_given(*str(error.value).split(", set ")[1].rstrip(".").split(), train=items).train) == 36


@needs_rclone
@pytest.mark.slow
def test_one_copy_in_remote_shards_that_are_not_held_at_once_is_found(tmp_path):
    for shard in range(24):
        images = [scene([shard, n]) if (shard, n) != (22, 5) else scene([1, 3])[:, ::-1].copy() for n in range(32)]
        pairs = [((f"{shard}x{n}.png", encode(each)), (f"{shard}x{n}.cls", n // 16)) for n, each in enumerate(images)]
        write_tar(tmp_path / f"bucket/train-{shard:02}.tar", [each for pair in pairs for each in pair])
    with served(tmp_path):
        data = load(
            "dataset=shards", "dataset.root=s3://bucket", "dataset.shuffle_mb=0.1", "dataset.group_pattern=null"
        )
    assert data.train.images.blocks.sizes.sum() > data.train.images.blocks.mixed_bytes and group_sizes(data) == {1, 2}


@pytest.mark.slow
def test_a_manifest_tells_which_new_images_were_seen(tmp_path):
    config = validate(
        trainer.compose([*write(tmp_path / "old", subjects("{c}/p{s}/{n}.png")), "dataset.val_fraction=0"])
    )
    manifest = StoredManifest.of(load_data(config.dataset), config.dataset)
    new = {f"{'ab'[s % 2]}/p{s}/{n}.png": shot(s, n + 10) for s in range(16, 26) for n in range(2)}
    data = load(*write(tmp_path / "new", new | {"a/q/0.png": shot(2, 1)[::-1]}), "dataset.val_fraction=0", *UNGUARDED)
    seen = manifest.known.recognize(data, data.train, config.dataset)
    assert {data.train.images.name(row).replace("\\", "/").split("/")[-2] for row in data.train.rows[seen]} == {
        *("p16", "p17", "p18", "p19", "q")
    }


def leaky_rows(seed):
    """Return a split, a label, a source, and pixels for each image. Labels are random, and hold for a whole source."""
    random, rows = np.random.default_rng(seed), []
    has_subjects, has_test = divmod(seed % 4, 2)
    for source in range(160):
        label, key = int(random.integers(2)), 1000 * seed + source
        first = shot(key, 0)
        copies = [first, first[:, ::-1], first // 8 * 7 + 9]
        images = [first, shot(key, 1), shot(key, 2)] if has_subjects else [first]
        for pixels in images + [copies[at] for at in random.integers(3, size=random.integers(1, 4))]:
            split = "test" if has_test and source % 2 and random.random() < 0.5 else "train"
            rows.append((split, label, f"v{source if has_subjects else len(rows)}", np.ascontiguousarray(pixels)))
    return rows


def as_source(kind, root, rows):
    """Write the rows with their sources in a column or in their paths, and return the overrides that read them."""
    paths = [f"{split}/{label}/{source}/{n}.png" for n, (split, label, source, _) in enumerate(rows)]
    if kind == "folder":
        return write(root, {path: row[3] for path, row in zip(paths, rows, strict=True)})
    if kind == "csv":
        write(root, {f"{n}.png": row[3] for n, row in enumerate(rows)})
        lines = (f"{n}.png,{split},{label},{source}" for n, (split, label, source, _) in enumerate(rows))
        (root / "all.csv").write_text("\n".join(["image,split,label,reel", *lines]))
        return ["dataset=csv", f"dataset.file={root / 'all.csv'}"]
    root.mkdir()
    arrays = {}
    for split in {row[0] for row in rows}:
        _, labels, sources, images = zip(*(row for row in rows if row[0] == split), strict=True)
        files = list(map(encode, images))
        if kind == "parquet":
            pq.write_table(pa.table({"image": files, "label": labels, "reel": sources}), root / f"{split}.parquet")
        elif kind == "shards":
            cells = enumerate(zip(sources, files, labels, strict=True))
            members = [
                each for n, (s, file, label) in cells for each in ((f"{s}/{n}.png", file), (f"{s}/{n}.cls", label))
            ]
            write_tar(root / f"{split}-0.tar", members)
        arrays |= {f"x_{split}": images, f"y_{split}": labels, f"reel_{split}": sources}
    if kind != "arrays":
        return [f"dataset={kind}", f"dataset.root={root}"]
    np.savez(root / "all.npz", **arrays)
    return ["dataset=arrays", f"dataset.file={root / 'all.npz'}"]


class Nearest(torch.nn.Module):
    """Finds its training images again by their colours and patterns, even in a mirror."""

    def __init__(self, num_classes):
        super().__init__()
        self.register_buffer("centres", torch.rand(1500, 3))
        self.head = torch.nn.Linear(1500 + 3 * 24 * 24, num_classes)

    def forward(self, images):
        colours = torch.exp(-200 * torch.cdist(images.mean((2, 3)), self.centres) ** 2)
        pattern = torch.nn.functional.instance_norm(images + images.flip(3)).flatten(1)
        return self.head(torch.cat([colours, pattern / 10], 1))


def headline(folder, *words):
    model = [f"model._target_={__name__}.Nearest", "~model.hidden", "~model.dropout", "train.head_penalty=0.001"]
    usual = ["transform=normalize", "transform.normalize=null", "train.threads=1"]
    config = trainer.compose([*words, "model=mlp", *model, *usual, "train.epochs=1", f"output_dir={folder}"])
    return trainer.fit(config)["headline"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "seed"),
    [
        *product(["folder", "csv", "shards", "arrays"], [2, 7]),
        *product(["parquet"], range(4)),
        ("folder", 5),
        ("arrays", 4),
    ],
)
def test_random_labels_score_at_chance_whatever_leaks(tmp_path, kind, seed):
    words = as_source(kind, tmp_path / "data", leaky_rows(seed))
    words.append(f"dataset.val_fraction={0.1 if seed % 2 else 0.3}")
    low, high = headline(tmp_path / "run", *words)["accuracy_interval"]
    assert low < 0.5 < high and high - low < 0.35
    if kind == "parquet":
        assert headline(tmp_path / "unguarded", *words, *UNGUARDED)["accuracy"] > high


@pytest.mark.slow
@pytest.mark.parametrize("strategy", [[], ["strategy=ddp", "strategy.devices=2"]])
def test_a_run_is_reopened_without_the_rows_that_it_left_out(tmp_path, strategy):
    words = as_source("arrays", tmp_path / "data", leaky_rows(3))
    config = trainer.compose([*words, *strategy, "model=mlp", "train.epochs=1", f"output_dir={tmp_path / 'run'}"])
    trainer.fit(config)
    data, model = load(*words), trainer.load(tmp_path / "run")
    assert data.details["overlap"]
    assert model.evaluate(split="train")["samples"] == len(data.train)
    assert model.evaluate(split="val")["samples"] == len(data.val)


@pytest.mark.parametrize("folder", ["", "test/"])
@pytest.mark.slow
def test_other_data_is_scored_by_its_subjects_and_without_the_items_that_were_seen(tmp_path, folder):
    items = [(scene(n), "ab"[n % 2]) for n in range(20)]
    words = ["model=mlp", "train.epochs=1", "dataset.val_fraction=0", f"output_dir={tmp_path / 'run'}"]
    trainer.fit(trainer.compose(["dataset=given", *words]), train=items[:12])
    assert trainer.load(tmp_path / "run").evaluate(items)["samples"] == 8
    other = write(tmp_path / "other", subjects(folder + "{c}/p{s}/{n}.png"))
    assert main(["task=evaluate", f"run={tmp_path / 'run'}", *other, f"output={tmp_path / 'scores.json'}"]) == 0
    scores = json.loads((tmp_path / "scores.json").read_text(encoding="utf-8"))
    assert scores["samples"] == 80 and scores["accuracy_interval"] == pytest.approx(
        share_interval(scores["accuracy"], 20)
    )


@pytest.mark.slow
def test_a_head_that_learns_nothing_is_at_chance_in_its_folds(tmp_path):
    words = write(tmp_path / "data", subjects("{c}/p{s}/{n}.png", count=100, each=3))
    head = ["model=timm", "model.name=test_vit", "model.pretrained=false", "train.max_steps=1"]
    head += ["model.random_features=64", "train.head_penalty=1e6", "transform.size=32", "train.threads=1"]
    summary = trainer.fit(trainer.compose([*words, *head, f"output_dir={tmp_path / 'run'}"]))
    assert 0.3 < summary["cross_validation"]["accuracy"] < 0.7
