import numpy as np
import pytest
import torch
from torchvision.transforms import v2

from tests.transforms.tools import SIZE, assert_same_distribution, pictures, pipeline_of, tv
from trainer.errors import UserError

IMAGES, LABELS = pictures(6, dtype=torch.float32), torch.tensor([0, 4, 2, 2, 1, 3])


def draws(steps, count=2000):
    mixer, generator = pipeline_of(steps).mixer, np.random.default_rng(0)
    return mixer, np.stack([mixer.draw(generator, SIZE) for _ in range(count)])


@pytest.mark.parametrize("name", ["MixUp", "CutMix"])
def test_the_same_parameters_give_torchvisions_batch(name):
    mixer, rows = draws({"mix": tv(name)}, 30)
    transform = getattr(v2, name)(num_classes=5)
    for row in rows:
        share, (top, left, bottom, right) = float(row[0]), row[1:].astype(int)
        transform.make_params = lambda _: {"lam": share, "lam_adjusted": share, "box": (left, top, right, bottom)}  # noqa: B023
        wrapped = [5, *range(6)]
        torch.testing.assert_close(mixer.apply(IMAGES[wrapped], LABELS[wrapped], row), tuple(transform(IMAGES, LABELS)))


@pytest.mark.parametrize("alpha", [0.4, 2.0])
def test_parameters_are_distributed_like_torchvisions(alpha):
    mixup, cutmix = v2.MixUp(alpha=alpha), v2.CutMix(alpha=alpha)
    shares = [[mixup.make_params([])["lam"]] for _ in range(2000)]
    assert_same_distribution(draws({"mix": tv("MixUp", alpha=alpha)})[1][:, :1], shares)
    boxes = [(p["lam_adjusted"], *p["box"]) for p in (cutmix.make_params([IMAGES]) for _ in range(2000))]
    assert_same_distribution(draws({"mix": tv("CutMix", alpha=alpha)})[1][:, [0, 2, 1, 4, 3]], boxes)


@pytest.mark.parametrize(
    ("steps", "cut", "blended"),
    [
        ({"a": tv("MixUp"), "b": tv("CutMix")}, 0.5, 0.5),
        ({"a": tv("RandomChoice", transforms=[tv("MixUp"), tv("CutMix")], p=[1, 3])}, 0.75, 0.25),
        ({"a": tv("RandomChoice", transforms=[tv("CutMix"), tv("Identity")])}, 0.5, 0),
        ({"a": tv("RandomApply", transforms=[tv("MixUp")], p=0.2)}, 0, 0.2),
    ],
)
def test_each_batch_gets_one_option(steps, cut, blended):
    rows = draws(steps)[1]
    has_box = rows[:, 1:].any(1)
    assert (has_box.mean(), (~has_box & (rows[:, 0] < 1)).mean()) == pytest.approx((cut, blended), abs=0.04)


@pytest.mark.parametrize("name", ["MixUp", "CutMix"])
def test_a_share_of_the_batch_mixes_as_it_does_in_the_whole(name):
    mixer, (row,) = draws({"mix": tv(name)}, 1)
    whole, part = mixer.apply(IMAGES, LABELS, row), mixer.apply(IMAGES[2:5], LABELS[2:5], row)
    assert torch.equal(part[0], whole[0][2:4])
    assert torch.equal(part[1], whole[1][2:4])
    assert mixer.apply(IMAGES.to("meta"), LABELS.to("meta"), row)[1].shape == (5, 5)


def test_mixing_is_last_wherever_it_is_listed():
    assert pipeline_of({"mix": tv("MixUp"), "pad": tv("Pad", padding=1)}).names == [
        "pad",
        "to_float",
        "normalize",
        "mix",
    ]


@pytest.mark.parametrize(
    ("step", "key", "message"),
    [
        (tv("MixUp"), "transform.eval", "belong in transform.train"),
        (tv("MixUp", num_classes=10), "transform.train", "num_classes is 10, but the data has 5"),
        (tv("CutMix", alpha=0), "transform.train", "CutMix failed|above 0"),
        (
            tv("RandomChoice", transforms=[tv("MixUp"), tv("Grayscale")]),
            "transform.train",
            "Grayscale cannot take part",
        ),
    ],
)
def test_mistakes(step, key, message):
    with pytest.raises(UserError, match=f"{key}.mix: .*({message})"):
        pipeline_of({"mix": step}, key=key)
