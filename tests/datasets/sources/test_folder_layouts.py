"""Layouts as they are published. Each is a list of paths, in which {a,b} stands for both and # for 0 to 3."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from collections import Counter
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from tests.datasets.image_files import encode, noise
from trainer import cli
from trainer.config import compose, validate
from trainer.datasets import load_data
from trainer.datasets.sources.folder import load_folder
from trainer.datasets.walking import Folder
from trainer.errors import UserError
from trainer.inference.patterns import images_below
from trainer.objectives import build_objective

posix = pytest.mark.skipif(os.name == "nt", reason="needs links, pipes or a POSIX shell")
PETS = ["cat", "dog"]


def expand(text):
    if not (match := re.search(r"\{([^{}]*)\}", text.replace("#", "{0,1,2,3}"))):
        return [text]
    text = match.string
    return [name for each in match[1].split(",") for name in expand(text[: match.start()] + each + text[match.end() :])]


@cache
def content(seed, is_mask):
    return encode((noise(seed)[..., 0] > 127).astype(np.uint8) * 255 if is_mask else noise(seed))


def build(root, layout):
    """A path after ! is a black and white mask."""
    for seed, name in enumerate(name for text in layout.split() for name in expand(text)):
        path = root / name.lstrip("!").replace("+", " ")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content(seed, name.startswith("!")))
    return root


def load(root, *overrides, known=()):
    config = compose(["dataset=folder", f"dataset.root={root}", "dataset.val_fraction=0", *overrides])
    return load_data(validate(config).dataset, known_classes=known)


def sizes(scan):
    return " ".join(f"{split}={len(files.sources)}" for split, files in scan.splits.items())


def files(scan):
    return {split: (list(each.sources), each.labels.tolist()) for split, each in scan.splits.items()}


def advice(message):
    """The overrides on each line that has any, as a shell would pass them."""
    lines = (re.search(r"'?dataset(=|\.\w+=).*", line) for line in message.splitlines())
    return [shlex.split(line[0]) for line in lines if line]


def refusal(root, *overrides):
    with pytest.raises(UserError) as caught:
        load(root, *overrides)
    return str(caught.value)


@pytest.mark.parametrize(
    ("layout", "expected", "said"),
    [
        # Splits
        ("{seg_train/seg_train,seg_test/seg_test}/{cat,dog}/#.jpg seg_pred/#.jpg", "train=8 test=8", "seg_pred"),
        ("{Train_Set,Test_Set}/{cat,dog}/#.jpg", "train=8 test=8", "Test_Set as test"),
        ("{TrainingData,ValidationData}/{cat,dog}/#.jpg", "train=8 val=8", "ValidationData as val"),
        ("{trainset,testset}/{cat,dog}/#.jpg", "train=8 test=8", "trainset as train"),
        ("{train,val}2017/{cat,dog}/#.jpg {test,unlabeled}2017/#.jpg", "train=8 val=8", "unlabeled2017"),
        ("{train,dev,eval}/{cat,dog}/#.jpg", "train=8 val=8 test=8", "eval as test"),
        ("{train,eval}/{cat,dog}/#.jpg", "train=8 val=8", "eval as val"),
        ("{training,validation,evaluation}/{cat,dog}/#.jpg", "train=8 val=8 test=8", "evaluation as test"),
        ("{训练集,测试集}/{cat,dog}/#.jpg", "train=8 test=8", "测试集 as test"),
        ("{Pets+Training+Photos,Blind+Test}/{cat,dog}/#.jpg", "train=8 test=8", "Blind Test as test"),
        ("{training,test}_set/{cat,dog}/#.jpg single_prediction/1.jpg", "train=8 test=8", "single_prediction"),
        ("{train,train_aug,test,test_hard}/{cat,dog}/#.jpg", "train=8 test=8", "test_hard, train_aug"),
        ("train/{cat,dog}/#.jpg eval/{a,b}/#.jpg", "train=8", "not training classes"),
        ("train/{cat,dog}/#.jpg extra/{cat,dog}/#.jpg", "train=8", "extra"),
        ("train/{cat,dog}/#.jpg holiday/#.jpg", "train=8", "holiday"),
        ("train/{cat,dog}/#.jpg {holiday,misc}/{0,1,2}.jpg", "train=8", "holiday, misc"),
        ("train/{cat,dog}/#.jpg {holiday,misc}/{cat,dog}/0.jpg", "train=8", "holiday, misc"),
        ("{resized_train,resized_train_cropped}/{cat,dog}_#.jpg", "train=8", "resized_train_cropped"),
        ("train/{cat,dog}/images/#.jpg val/images/#.jpg", "train=8", "no labels"),
        ("{cat,dog}/#.jpg test/{cat,dog}/0.jpg", "train=8 test=2", ""),
        ("{images,test}/{cat,dog}/#.jpg", "train=8 test=8", "images as train"),
        ("{cat,dog}/train/#.jpg {cat,dog}/test/0.jpg cat/val/0.jpg", "train=8 val=1 test=2", "inside each class"),
        ("{cat,dog}/{train,test}/good/#.png !{cat,dog}/ground_truth/good/#_mask.png", "train=8 test=8", "ground_truth"),
        # Wrappers and copies
        ("archive/Pet+Images/{cat,dog}/#.jpg archive/cover.png", "train=8", "Pet Images as train"),
        ("data/{train,val}/images/{cat,dog}/#.jpg", "train=8 val=8", "images as val"),
        ("train_test/{train,test}/{cat,dog}/#.jpg", "train=8 test=8", "as test"),
        ("cat/{cat,dog}/#.jpg", "train=8", "cat as train"),
        ("{cat,dog}/#.jpg pets/{cat,dog}/#.jpg", "train=8", "repeats the class folders"),
        ("{train,test}/{cat,dog}/#.jpg pets/{train,test}/{cat,dog}/#.jpg", "train=8 test=8", "pets"),
        # Parts
        ("fold{1,2,3}/{cat,dog}/#.jpg", "train=24", "together"),
        ("{fold_0,fold_1,test}/{cat,dog}/#.jpg", "train=16 test=8", "together"),
        ("Part_{A,B}/{cat,dog}/#.jpg", "train=16", "together"),
        ("train/batch_{1,2}/{cat,dog}/#.jpg test/batch_{1,2}/cat/#.jpg", "train=16 test=8", "together"),
        ("train.X1/cat/#.jpg train.X2/dog/#.jpg val.X/{cat,dog}/#.jpg", "train=8 val=8", "together"),
        # Masks
        ("{cat,dog}/images/#.png !{cat,dog}/masks/#.png", "train=8", "masks"),
        ("{cat,dog}/{images,masks}/#.png", "train=8", "masks"),
        ("{cat,dog}/#.png !{cat,dog}/GT/#.png", "train=8", "GT"),
        ("{cat,dog}/xray/#.png !{cat,dog}/lung+masks/#_mask.png", "train=8", "lung masks"),
        ("{cat,dog}/a+(#).png !{cat,dog}/a+(#)_mask.png !cat/a+(1)_mask_1.png", "train=8", "and 8 more"),
        ("{cat,dog}/img_#.png !{cat,dog}/mask_#.png", "train=8", "mask_0.png"),
        ("{cat,dog}/scan_#.png !{cat,dog}/scan_mask_#.png", "train=8", "and 7 more"),
        ("{cat,dog}/#.jpg !{cat,dog}/#.png", "train=8", "0.png"),
        ("{cat,dog}/#.jpg !{cat,dog}+GT/#.png", "train=8", "cat GT"),
        ("images/{cat,dog}/#.jpg !segmentations/{cat,dog}/#.png", "train=8", "segmentations"),
        ("images/{train,val}/{cat,dog}/#.jpg !annotations/{train,val}/#.png", "train=8 val=8", "annotations"),
        ("{train,test}_images/{cat,dog}/#.jpg !{train,test}_masks/{cat,dog}/#.png", "train=8 test=8", "_masks"),
        # File names
        ("images/{cat,dog}_#.jpg !annotations/trimaps/{cat,dog}_#.png", "train=8", "label_pattern"),
        ("train/{cat,dog}.#.jpg test1/#.jpg", "train=8", "test1"),
        ("train/train/{cat,dog}#.jpg val/cat9.jpg test/img_#.jpg", "train=8 val=1", "label_pattern"),
        ("{cat,dog}+(#).jpg", "train=8", "label_pattern"),
        ("part{1,2}/{cat,dog}-#.jpg", "train=16", "label_pattern"),
        ("JPEGImages/{cat,dog}_#.jpg !Segmentation{Class,Object}/{cat,dog}_#.png", "train=8", "SegmentationClass"),
        # Images that are yet to be labelled
        ("{cat,dog,Unlabelled}/#.jpg", "train=8", "no labels"),
        ("labeled/{cat,dog}/#.jpg unlabeled_images/#.jpg", "train=8", "no labels"),
        ("{train,test}/{cat,dog,unsorted}/#.jpg", "train=8 test=8", "no labels"),
    ],
)  # fmt: skip
def test_a_layout_is_read_and_explained(tmp_path, layout, expected, said):
    scan = load_folder(build(tmp_path, layout))
    assert (scan.classes, sizes(scan)) == (PETS, expected)
    assert said in " ".join(scan.warnings)
    for paths, labels in files(scan).values():
        assert all(PETS[label] in path[len(str(tmp_path)) :] for path, label in zip(paths, labels, strict=True))
    resumed = load_folder(tmp_path, known_classes=PETS)
    assert (resumed.classes, files(resumed)) == (PETS, files(scan))


@pytest.mark.parametrize(
    "layout",
    [
        "{mask,no_mask}/#.jpg",
        "{with_mask,without_mask,mask_weared_incorrect}/#.png",
        "{face,mask}/#.jpg",
        "{gloves,helmets,masks,labels}/#.jpg",
        "mask/{,mask_}#.jpg plain/#.jpg",
        "{alice,bob}/mask_#.jpg",
        "!{mask,face}/#.png",
        "{bus,train}/#.jpg",
        "{beaker,test_tube,test+strip,toy_train}/#.jpg",
        "{control,test}/#.jpg",
        "{valid,invalid}/#.jpg",
        "{dev,prod}/#.jpg",
        "{0,1,2,10}/#.png",
        "{class_1,class_2}/#.png",
        "{s1,s2}/#.png",
        "{2019,2020}/#.jpg",
        "{cat,dog}/{2019,2020}/#.jpg",
        "{cat,dog}/batch{1,2}/#.jpg",
        "{cat,dog}/images/#.jpg",
        "cat/clip{1,2}/#.jpg dog/clip{3,4}/#.jpg",
        "{cat,dog}/take_{1,2}/#.jpg",
        "bugs/{ant,bee}/#.jpg pets/{cat,dog}/#.jpg",
        "{labeled,unlabeled}/#.jpg",
        "{color,grayscale}/#.jpg",
        "cat/cat/#.jpg dog/dog/#.jpg",
        "{cat,dog}/#.{jpg,png}",
        "{photos,docs,screenshots}/#.jpg",
        "{raw,processed}/#.jpg",
        "{new,old}/#.jpg",
        "{cat,dog}/{tabby,spotted}_#.jpg",
        "{train,val,test}/{bus,train,test}/#.jpg",
        "train/{bus,train}/#.jpg",
        "{train,test}/{2019,2020}/#.jpg",
        "{train,test}/{mask,no_mask}/#.jpg",
        "train/{cat,dog}/{2019,2020}/#.jpg val/cat/{2019,2020}/#.jpg",
    ],
)
def test_an_ordinary_layout_is_read_as_it_is_without_a_word(tmp_path, layout):
    plain = load_folder(build(tmp_path, layout), infer_layout=False)
    for known in ((), plain.classes):
        inferred = load_folder(tmp_path, known_classes=known)
        assert (inferred.classes, files(inferred), inferred.warnings) == (plain.classes, files(plain), [])


@pytest.mark.parametrize(
    ("layout", "classes"),
    [
        ("{bus,car,train}/{2019,2020}/#.jpg", "bus car train"),
        ("{plane,train}/2021-0{1,2}-15/#.jpg", "plane train"),
        ("{bus,train}/images/#.jpg !{bus,train}/masks/#.png", "bus train"),
        ("{bus,train}/{train,test}/#.jpg", "bus train"),
        ("control/p{1,2}/#.jpg test/p{3,4}/#.jpg", "control test"),
        ("{freight,passenger}_train/#.jpg", "freight_train passenger_train"),
        ("test_{strip,tube}/#.jpg", "test_strip test_tube"),
        ("{bus,car,train}_images/#.jpg", "bus_images car_images train_images"),
        ("{bus,car,train}.#.jpg", "bus car train"),
        ("train/{bus,train}.#.jpg", "bus train"),
    ],
)
def test_a_class_may_be_named_like_a_split(tmp_path, layout, classes):
    for known in ((), classes.split()):
        assert load_folder(build(tmp_path, layout), known_classes=known).classes == classes.split()


@posix
@pytest.mark.parametrize(
    ("layout", "answers"),
    [
        ("{bus,car,train}/{day,night}/#.jpg", ["bus car train", "day night"]),
        ("{bus,car}/#.jpg train/{diesel,steam}/#.jpg", ["bus car train", "diesel steam"]),
        ("{bus,car,test,train}/#.jpg", ["bus car test train"]),
        ("{control,test}/{left,right}/#.jpg", ["control test", "left right"]),
        ("fold{1,2}/{train,val}/{cat,dog}/#.jpg", ["cat dog", "cat dog", "fold1 fold2"]),
        ("{small,large}/{train,val}/{cat,dog}/#.jpg", ["cat dog", "cat dog", "large small"]),
        ("{raw,augmented}/{cat,dog}/#.jpg", ["cat dog", "cat dog", "augmented raw"]),
        ("{cat,dog}/{train,test}/#.jpg bird/#.jpg", ["bird cat dog"]),
        ("fold{1,2}/{cat,dog}/#.jpg plots/#.png", ["fold1 fold2 plots"]),
        ("pets/{train,val}/{cat,dog}/#.jpg plots/#.png", ["cat dog", "pets plots"]),
        ("dataset/{cat,dog}/#.jpg samples/#.png", ["cat dog", "dataset samples"]),
        ("dataset/{cat,dog}/#.jpg holiday/#.png", ["cat dog", "dataset holiday"]),
        ("{AugmentedPets,OriginalData}/{cat,dog}/#.jpg", ["cat dog", "cat dog", "AugmentedPets OriginalData"]),
        ("{color,grayscale,segmented}/{cat,dog}/#.jpg", ["cat dog", "cat dog", "color grayscale segmented"]),
        ("pets/pets/{train,valid}/{cat,dog}/#.jpg test/test/#.jpg", ["cat dog", "pets test"]),
        ("{photo,sketch}/{cat,dog}/#.jpg", ["cat dog", "cat dog", "photo sketch"]),
        ("{train,test}/{mnist,svhn}/{0,1}/#.jpg", ["0 1", "0 1", "mnist svhn"]),
        ("photo/images/{cat,dog}/#.jpg sketch/{cat,dog}/#.jpg", ["cat dog", "photo sketch"]),
        ("{ann,bo}/sick/#.jpg {cy,di}/well/#.jpg ed/{sick,well}/#.jpg", ["sick well", "ann bo cy di ed"]),
        ("Patient_{1,2}/{sick,well}-#.jpg", ["sick well", "Patient_1 Patient_2"]),
        ("Actor_{1,2}/{calm,sad}-#.jpg", ["calm sad", "Actor_1 Actor_2"]),
        ("{cat,dog,test}/#.jpg", ["cat dog test"]),
        ("{cat,dog}/#{,_mask}.png", ["cat dog"]),
        ("part_{1,2}/#.jpg", ["part_1 part_2"]),
        ("{train,val}/set{1,2}/#.jpg", ["set1 set2"]),
        ("batch_{1,2}/#.jpg", ["batch_1 batch_2"]),
        ("{train,val}/shard_{1,2}/#.jpg", ["shard_1 shard_2"]),
        ("part1/{ant,bee}/#.jpg part2/{cat,dog}/#.jpg", ["ant bee cat dog", "part1 part2"]),
        ("{0,1}_1{0,1,2,3,4}#.jpg", ["0 1"]),
        ("1#_cat.jpg 2#_dog.jpg", ["cat dog"]),
        ("obj{1,2}__#.png", ["obj1 obj2"]),
        ("cat.#.jpg dog.7.jpg", ["cat dog"]),
    ],
)
@pytest.mark.slow
def test_each_piece_of_advice_leads_to_the_classes_that_it_names(tmp_path, layout, answers):
    root = build(tmp_path / "it's here", layout)
    offered = advice(refusal(root))
    assert [" ".join(load(root, *overrides).classes) for overrides in offered] == answers


@pytest.mark.parametrize(
    "layout",
    [
        "images/#.jpg !masks/#.png",
        "{train,valid}/images/#.jpg {train,valid}/labels/#.txt",
        "IMG_1#.jpg DSC_2#.jpg",
        "train_1#.jpg test_2#.jpg",
        "{train,test}_#.jpg",
        "{train,test}/#.jpg",
    ],
)
def test_images_without_labels_are_refused_without_false_hope(tmp_path, layout):
    message = refusal(build(tmp_path, layout))
    assert "no class folders" in message and not advice(message)


@pytest.mark.parametrize(
    ("layout", "classes"),
    [
        ("{photo,sketch}/{cat,dog}/#.jpg", "photo sketch"),
        ("{cat,dog,unlabeled}/#.jpg", "cat dog unlabeled"),
        ("{cat,dog,test}/#.jpg", "cat dog test"),
        ("part_{1,2}/#.jpg", "part_1 part_2"),
    ],
)
def test_a_released_sweeps_further_jobs_are_asked_nothing(tmp_path, layout, classes):
    assert load(build(tmp_path, layout), "dataset.strict_reading=false").classes == classes.split()


@pytest.mark.parametrize(
    ("layout", "overrides", "rows"),
    [
        ("{cat,dog}/#.jpg {1,2}#.jpg", [], 8),
        ("train/{cat,dog}/#.jpg test/cat/0.jpg test/{1,2}#.jpg", [], 8),
        ("{cat,dog}.#.jpg IMG_{1,2}#.jpg", [r"dataset.label_pattern=^([a-z]+)\."], 8),
        ("{train,val}/{cat,dog}/#.jpg more/{cat,dog}/{1,2}#.jpg", [], 8),
        ("{cat,dog}/#.jpg bird/#.jp2", [], 8),
        ("{train,test}/{cat,dog}/#.jpg test/dog/1#.DNG", [], 8),
    ],
)
@pytest.mark.slow
def test_many_images_are_left_out_only_on_request(tmp_path, layout, overrides, rows):
    root = build(tmp_path, layout)
    way_on = re.search(r"dataset\.\w+=(true|false)", refusal(root, *overrides))[0]
    assert len(load(root, *overrides, way_on).train) == rows


def test_raw_files_beside_their_photos_are_no_loss(tmp_path):
    assert len(load(build(tmp_path, "{cat,dog}/#.{jpg,cr2}")).train) == 8


def test_a_guessed_split_with_an_unknown_class_is_not_dropped(tmp_path):
    assert "lacks: emu" in refusal(build(tmp_path, "seg_{train,test}/{cat,dog}/#.jpg seg_test/emu/#.jpg"))


def test_no_advice_trains_on_a_test_folder(tmp_path):
    root = build(tmp_path, "{cat,dog}/{train,test}/#.jpg bird/#.jpg")
    (overrides,) = advice(refusal(root))
    data = load(root, *overrides)
    assert (len(data.train), len(data.test)) == (12, 8)


def test_numbers_in_file_names_are_targets(tmp_path):
    root = build(tmp_path, "train/{4.5,31,70}_#.jpg test/12_0.jpg")
    config = ["objective=regression", "dataset=folder", f"dataset.root={root}", "dataset.val_fraction=0"]
    config = validate(compose([*config, r"dataset.label_pattern=^([\d.]+)_"]))
    data = load_data(config.dataset, None, build_objective(config.objective).labelling)
    assert data.train.labels.ravel().tolist() == [31] * 4 + [4.5] * 4 + [70] * 4
    assert data.test.labels.tolist() == [[12]]


def test_stored_runs_keep_the_reading_that_they_had(tmp_path):
    root = build(tmp_path, "{cat,dog}/images/#.png !{cat,dog}/masks/#.png")
    assert [len(load(root, *each).train) for each in ([], ["dataset.infer_layout=false"])] == [8, 16]


@posix
def test_a_table_beside_unlabelled_images_is_offered(tmp_path):
    root = build(tmp_path, "{north,south}_#.jpg")
    rows = [f"{name},{PETS[number % 2]}" for number, name in enumerate(expand("{north,south}_#"))]
    (root / "sample_submission.csv").write_text("\n".join(["id,label", *rows]))
    (root / "notes.csv").write_text("a,b\n1,2\n")
    (root / "train labels.csv").write_text("\n".join(["id,label", *rows]))
    table, pattern = advice(refusal(root))
    assert table == ["dataset=csv", f"dataset.file={root / 'train labels.csv'}"]
    assert load_data(validate(compose(table)).dataset).classes == PETS
    assert load(root, *pattern).classes == ["north", "south"]


@posix
def test_a_table_in_another_folder_is_offered_with_the_root(tmp_path):
    root = build(tmp_path, "images/#.jpg")
    (root / "meta").mkdir()
    (root / "meta/list.txt").write_text("".join(f"images/{n}.jpg {PETS[n % 2]}\n" for n in range(4)))
    (overrides,) = advice(refusal(root))
    assert load_data(validate(compose(overrides)).dataset).classes == PETS


@posix
def test_the_table_of_each_split_is_offered(tmp_path):
    root = build(tmp_path, "train/1#.jpg valid/2#.jpg test/3#.jpg")
    for split, start in (("train", 1), ("valid", 2)):
        (root / split / "_classes.csv").write_text(
            "id,label\n" + "".join(f"{start}{n},{PETS[n % 2]}\n" for n in range(4))
        )
    (overrides,) = advice(refusal(root))
    data = load_data(validate(compose(overrides)).dataset)
    assert (data.classes, len(data.train), len(data.val)) == (PETS, 4, 4)


@pytest.mark.parametrize("infer", ["true", "false"])
@pytest.mark.parametrize("pattern", [r"^\d_([a-z]+)", r'"_(cat|dog)\."', r"/\d_(\w{3,4})\.jpg$"])
@pytest.mark.slow
def test_a_pattern_labels_each_split(tmp_path, pattern, infer):
    root = build(tmp_path, "train/a/#_{cat,dog}.jpg train/cover.jpg val/0_dog.jpg test/#.jpg")
    data = load(root, f"dataset.label_pattern={pattern}", f"dataset.infer_layout={infer}")
    assert (data.classes, data.train.labels.tolist()) == (PETS, [0] * 4 + [1] * 4)
    assert (data.val.labels.tolist(), data.test) == ([1], None)
    assert "1 image that the label pattern misses" in data.warnings[0] and "cover.jpg" in data.warnings[0]


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("^(cat", "not a regular expression"),
        ("^cat", "has 0 groups"),
        ("^(c)(a)", "has 2 groups"),
        ("^(bird)", "finds no label"),
        ("^(cat)", "only the class cat"),
        ("^(.+)", "a class of its own"),
    ],
)
def test_a_pattern_that_does_not_fit_is_refused(tmp_path, pattern, message):
    assert message in refusal(build(tmp_path, "{cat,dog}.#.jpg"), f"dataset.label_pattern={pattern}")


@posix
@pytest.mark.parametrize("kind", ["zip", "gztar"])
@pytest.mark.parametrize("root_is_archive", [True, False])
@pytest.mark.slow
def test_the_command_for_an_archive_unpacks_it(tmp_path, kind, root_is_archive):
    archive = Path(shutil.make_archive(tmp_path / "in/my pets", kind, build(tmp_path / "a", "{cat,dog}/#.jpg")))
    root = archive if root_is_archive else archive.parent
    message = refusal(root)
    subprocess.run(re.sub("^ *python", shlex.quote(sys.executable), message.splitlines()[-1]), shell=True, check=True)
    assert load(root, *(word for line in advice(message) for word in line)).classes == PETS


@pytest.mark.parametrize("infer", ["true", "false"])
@pytest.mark.parametrize(
    ("layout", "below", "expected"),
    [
        ("dog/#.jpg", "", {"train": 4}),
        ("dog/{2019,2020}/#.jpg", "", {"train": 8}),
        ("dog/{tabby,spotted}_#.jpg", "", {"train": 8}),
        ("dog/#.jpg", "dog", {"train": 4}),
        ("test/dog/#.jpg", "", {"test": 4}),
        ("val/dog/#.jpg test/dog/0.jpg", "", {"val": 4, "test": 1}),
    ],
)
@pytest.mark.slow
def test_data_for_a_run_needs_neither_two_classes_nor_a_training_split(tmp_path, layout, below, expected, infer):
    data = load(build(tmp_path, layout) / below, f"dataset.infer_layout={infer}", known=PETS)
    assert {name: len(split) for name, split in data.splits.items()} == expected
    assert {data.classes[label] for split in data.splits.values() for label in split.labels} == {"dog"}


@pytest.mark.parametrize(
    ("layout", "message"), [("dog/#.jpg", "only one class"), ("test/{cat,dog}/#.jpg", "named train")]
)
def test_training_needs_both(tmp_path, layout, message):
    assert message in refusal(build(tmp_path, layout))


@posix
@pytest.mark.parametrize("given", [".", "./", "..", "../", "../a/", "../a/../a", "up", "up/", "../../link"])
def test_images_are_found_however_the_folder_is_spelt(tmp_path, monkeypatch, given):
    root = build(tmp_path / "photos", "a/#.jpg a/b/9.jpg")
    (root / "a/up").symlink_to(root)
    (tmp_path / "link").symlink_to(root)
    monkeypatch.chdir(root / "a")
    assert [Path(path).name for path in images_below(Folder(Path(given)), Counter())] == [*expand("#.jpg"), "9.jpg"]


def doubling(tmp_path, levels):
    root = build(tmp_path / "data", "{cat,dog}/#.jpg")
    folders = [root / "cat", *(tmp_path / f"level{level}" for level in range(levels))]
    build(folders[-1], "0.jpg")
    for level in range(levels):
        folders[level].mkdir(exist_ok=True)
        for name in "ab":
            (folders[level] / name).symlink_to(folders[level + 1])
    return root


@posix
@pytest.mark.parametrize("infer", ["true", "false"])
@pytest.mark.slow
def test_doubling_links_are_refused(tmp_path, infer):
    root = doubling(tmp_path, 30)
    assert "more than 100 paths" in refusal(root, f"dataset.infer_layout={infer}")
    with pytest.raises(UserError, match="more than 100 paths"):
        images_below(Folder(root), Counter())


@posix
def test_a_folder_that_is_linked_twice_is_reported(tmp_path):
    data = load(doubling(tmp_path, 1))
    assert len(data.train) == 10 and "count again" in data.warnings[0]


@posix
def test_pipes_and_devices_are_passed_over_by_name(tmp_path):
    root = build(tmp_path, "{cat,dog}/#.jpg")
    os.mkfifo(root / "cat/pipe.jpg")
    (root / "dog/link.jpg").symlink_to(root / "cat/pipe.jpg")
    data = load(root)
    assert len(data.train) == 8 and "pipe.jpg" in data.warnings[0] and "link.jpg" in data.warnings[0]


@pytest.mark.slow
def test_a_run_on_file_names_resumes_evaluates_and_predicts(tmp_path, monkeypatch, capsys):
    root, run = build(tmp_path / "pets", "train/{cat,dog}.{1,2}#.jpg"), tmp_path / "run"
    data = ["dataset=folder", f"dataset.root={root}", r'dataset.label_pattern="^(\w+)\.\d"', "train.epochs=1"]
    assert cli.main([*data, "loader.num_workers=0", f"output_dir={run}"]) == 0
    assert cli.main(["task=resume", f"run={run}", "train.epochs=2"]) == 0
    other = build(tmp_path / "other", "test/dog.#.jpg")
    for seed, file in enumerate(other.rglob("*.jpg"), 100):  # images that the run has not seen
        file.write_bytes(content(seed, False))
    assert cli.main(["task=evaluate", f"run={run}", f"dataset.root={other}"]) == 0
    assert "Evaluating 4 images" in "".join(capsys.readouterr())
    monkeypatch.chdir(other / "test")
    assert cli.main(["task=predict", f"run={run}", "input=.", "output=../found.csv"]) == 0
    assert len((other / "found.csv").read_text().splitlines()) == 5


def test_a_known_class_folder_beats_the_names_of_its_files(tmp_path):
    assert load(build(tmp_path / "mistakes", "dog/cat_#.png"), known=PETS).classes == ["dog"]
    assert load(build(tmp_path / "dog", "{cat,dog}_#.png"), known=PETS).classes == PETS
