import pytest
import torch

import trainer
from tests.training.frozen import write_colours


def first_batches(root, *overrides):
    config = trainer.compose(["dataset=folder", f"dataset.root={root}", "loader.num_workers=0", *overrides])
    with trainer.build_loaders(config) as loaders:
        return [next(iter(loader))[0] for loader in (loaders.train, loaders.val)]


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_colours(tmp_path_factory.mktemp("photos"), range(4))


def test_it_is_the_sizes_of_the_steps_in_one_key(photos):
    spelt_out = ("transform.train.crop.size=56", "transform.eval.resize.size=64", "transform.eval.crop.size=56")
    batches = (first_batches(photos, "transform=imagenet", *sizes) for sizes in (["transform.size=56"], spelt_out))
    assert all(map(torch.equal, *batches))


@pytest.mark.parametrize("preset", ["photos", "normalize", "cifar", "rand_augment"])
def test_any_preset_takes_photos_of_mixed_sizes_with_it(photos, preset):
    assert {each.shape[2:] for each in first_batches(photos, f"transform={preset}", "transform.size=40")} == {(40, 40)}


def test_a_step_that_overrules_it_is_refused(photos):
    with pytest.raises(trainer.UserError, match=r"transform\.size=40 cannot be kept, .* gives 44×44"):
        first_batches(
            photos, "transform.size=40", "+transform.train.pad={_target_:torchvision.transforms.v2.Pad,padding:2}"
        )
