"""What every batched form promises."""

import pickle

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torchvision.transforms import v2

from tests.transforms.tools import SIZE, draw, form_of, levels_apart, noise_for, pictures
from trainer.transforms.forms import FORMS
from trainer.transforms.step import Constant

TRANSFORMS = [
    v2.RandomCrop((9, 20), padding=3, fill=1),
    v2.RandomCrop(9, padding=3, padding_mode="reflect"),
    v2.RandomCrop(9),
    v2.CenterCrop(8),
    v2.CenterCrop(16),
    v2.Pad(2),
    v2.RandomHorizontalFlip(),
    v2.RandomVerticalFlip(),
    v2.Resize(9),
    v2.Resize((70, 75), antialias=False),
    v2.RandomResizedCrop(11),
    v2.RandomResizedCrop((70, 75), antialias=False),
    v2.RandomRotation(30, fill=1),
    v2.RandomAffine(30, (0.2, 0.2), (0.8, 1.2), 10, v2.InterpolationMode.BILINEAR),
    v2.ColorJitter(0.4, 0.4, 0.4, 0.2),
    v2.ColorJitter(contrast=0.4),
    v2.ColorJitter(),
    v2.Grayscale(1),
    v2.Grayscale(3),
    v2.RandomGrayscale(0.5),
    v2.RandomApply([v2.ColorJitter(0.4, 0.4, 0.4, 0.2)]),
    v2.RandomApply([v2.RandomRotation(30)]),
    v2.RandomErasing(0.8),
]
every_form = pytest.mark.parametrize("transform", TRANSFORMS, ids=lambda transform: type(transform).__name__)
every_kind = pytest.mark.parametrize(
    ("channels", "dtype"), [(3, torch.uint8), (1, torch.uint8), (3, torch.float32), (1, torch.float32)]
)


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


def test_every_form_is_listed_here():
    assert {type(transform).__name__ for transform in TRANSFORMS} == set(FORMS)


@every_form
@every_kind
@pytest.mark.parametrize(("size", "count"), [((29, 31), 90), ((190, 181), 3)])
def test_a_row_ignores_other_rows_and_the_thread_count(transform, channels, dtype, size, count, set_threads):
    step, images = form_of(transform, channels, size, dtype), pictures(count, channels, size, dtype)
    params, original = draw(step, count, size), images.clone()
    set_threads(3)
    whole = step.apply(images, params)
    set_threads(1)
    parts = [step.apply(*part) for part in zip(images.tensor_split([1, 2]), params.tensor_split([1, 2]), strict=True)]
    assert torch.equal(torch.cat(parts), whole)
    assert torch.equal(images, original)
    assert (whole.shape, whole.dtype) == ((count, step.output_channels(channels), *step.output_size(size)), dtype)


@every_form
def test_one_row_draws_what_the_batch_draws(transform):
    step = form_of(transform)
    noise = noise_for(step, 200)
    whole = step.draw(noise, SIZE)
    assert whole.dtype == np.float32
    assert np.array_equal(np.concatenate([step.draw(row[None], SIZE) for row in noise]), whole)


@every_form
@every_kind
def test_one_image_planar_memory_and_a_pickled_step_agree_with_the_batch(transform, channels, dtype):
    step, images = form_of(transform, channels, dtype=dtype), pictures(8, channels, dtype=dtype)
    params = draw(step, 8)
    whole = step.apply(images, params)
    singly = torch.stack([step.apply_one(image, row) for image, row in zip(images, params.numpy(), strict=True)])
    assert levels_apart(singly, whole).max() <= (1 if isinstance(transform, v2.RandomResizedCrop) else 1e-3)
    assert levels_apart(pickle.loads(pickle.dumps(step)).apply(images.contiguous(), params), whole).max() <= 1e-3


class HostWatch(TorchDispatchMode):
    """Fails on any operation that touches a tensor on the host."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        for value in torch.utils._pytree.tree_leaves((args, kwargs, result)):
            assert not isinstance(value, torch.Tensor) or value.is_meta, function
        return result


@every_form
@every_kind
@pytest.mark.slow
def test_a_device_is_never_read_back_or_copied_to(transform, channels, dtype):
    step, images = form_of(transform, channels, dtype=dtype), pictures(4, channels, dtype=dtype)
    params = draw(step, 4)
    expected = step.apply(images, params)
    images, params = images.to("meta"), params.to("meta")  # which holds no values, so reading one raises
    step.apply(images, params)  # sends the constants, once
    with HostWatch():
        result = step.apply(images, params)
    assert (result.shape, result.dtype, result.is_meta) == (expected.shape, expected.dtype, True)


@pytest.mark.gpu
@every_form
@every_kind
def test_a_gpu_agrees_with_the_cpu(transform, channels, dtype):
    step, images = form_of(transform, channels, dtype=dtype), pictures(32, channels, dtype=dtype)
    params = draw(step, 32)
    on_gpu = step.apply(images.cuda(), params.cuda()).cpu()
    assert (levels_apart(on_gpu, step.apply(images, params)) > 1).float().mean() < 0.002


@pytest.mark.parametrize("transform", [v2.RandomCrop(SIZE, 4), v2.RandomResizedCrop(9), v2.RandomRotation(90)], ids=str)
def test_copies_of_one_image_come_out_differently(transform):
    step = form_of(transform)
    assert len(step.apply(pictures(1).expand(64, -1, -1, -1), draw(step, 64)).unique(dim=0)) > 32


def test_a_constant_leaves_its_device_copies_behind_when_pickled():
    constant = Constant([1, 2])
    constant.on(torch.device("meta"))
    assert b"torch" not in pickle.dumps(constant)
