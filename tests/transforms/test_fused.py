"""The compiled pass against the torch forms of the same steps, which the other tests here hold to torchvision."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from torchvision.transforms import v2

from tests.running import environment
from trainer.loading.buffers import BufferPool
from trainer.loading.plan import draw_in_turn
from trainer.transforms.forms import batched_form
from trainer.transforms.fused import FusedPass
from trainer.transforms.step import Constant, StepInput
from trainer.transforms.values import Scale

GUARD = 64


def forms(transforms, channels, size):
    steps, as_float = [], False
    for transform in transforms:
        step = (
            transform
            if isinstance(transform, Scale)
            else batched_form(transform, StepInput(channels, size, True, as_float))
        )
        steps.append(step)
        size, as_float = step.output_size(size), as_float or isinstance(step, Scale)
    return steps


def random_recipe(rng, channels, size):
    def sides(limit):
        return [int(rng.integers(1, side + 1)) if rng.random() < 0.4 else side for side in limit]

    mode = str(rng.choice(["constant", "constant", "edge", "reflect", "symmetric"]))
    padding = [int(each) for each in rng.integers(0, 25 if mode in ("constant", "edge") else min(size), 4)]
    fill = [int(each) for each in rng.integers(0, 256, channels)] if mode == "constant" else 0
    cropped = sides((size[0] + padding[1] + padding[3], size[1] + padding[0] + padding[2]))
    if cropped[1] > 16 and rng.random() < 0.4:
        cropped[1] -= cropped[1] % 16  # a width that streams
    recipe = [
        v2.RandomVerticalFlip(),
        v2.RandomHorizontalFlip(),
        v2.RandomCrop(cropped, padding, fill=fill, padding_mode=mode),
        v2.RandomHorizontalFlip(),
    ]
    recipe = [step for step in recipe if rng.random() < 0.7]
    if rng.random() < 0.3:
        recipe += [v2.RandomCrop(sides(np.minimum(size, cropped).tolist())), v2.RandomVerticalFlip()]
    recipe.append(Scale(Constant(rng.random(channels) / 50), Constant(rng.normal(size=channels))))
    if rng.random() < 0.4:
        recipe.append(v2.RandomErasing(0.8, value=rng.random(channels).tolist()))
    return recipe


@pytest.mark.parametrize(("channels", "planar"), [(1, True), (3, True), (3, False), (4, False)])
@pytest.mark.slow
def test_any_recipe_gives_exactly_what_its_steps_give(channels, planar):
    rng = np.random.default_rng(channels + planar)
    for _ in range(150):
        size = tuple(int(side) for side in rng.integers(2, 50, 2))
        steps = forms(random_recipe(rng, channels, size), channels, size)
        pixels = rng.integers(0, 256, (5, *size, channels), dtype=np.uint8)
        rows = rng.integers(0, 5, 12)
        noise = rng.random((len(rows), sum(step.noise_width for step in steps)))
        params = [each for _, each in draw_in_turn(steps, noise, size)]
        expected = torch.from_numpy(pixels[rows]).permute(0, 3, 1, 2)
        for step, each in zip(steps, params, strict=True):
            expected = step.apply(expected, torch.from_numpy(each))
        expected = (expected if planar else expected.permute(0, 2, 3, 1)).flatten().numpy()

        fused = FusedPass(steps, size, channels)
        fused.compile(planar=planar)
        guarded = BufferPool().take((len(expected) + 2 * GUARD,), np.float32)
        guarded.fill(np.nan)
        fused.run(pixels, rows, params, guarded[GUARD:-GUARD])

        assert fused.length == len(steps)
        np.testing.assert_array_equal(guarded[GUARD:-GUARD], expected, err_msg=f"{size} {steps}")
        assert np.isnan(guarded[:GUARD]).all() and np.isnan(guarded[-GUARD:]).all()


SCALE = Scale(Constant([0.5]), Constant([1]))


@pytest.mark.parametrize(
    ("recipe", "covered"),
    [
        ([v2.RandomCrop(20), v2.RandomCrop(20, 4), SCALE], 0),
        ([v2.RandomCrop(32, 4), v2.RandomCrop(32, 4), SCALE], 0),
        ([v2.RandomHorizontalFlip(), v2.ColorJitter(0.2), SCALE], 0),
        ([SCALE, SCALE, v2.RandomHorizontalFlip()], 2),
        ([SCALE, v2.RandomErasing(), SCALE], 2),
    ],
)
def test_steps_that_one_pass_would_get_wrong_are_left_out(recipe, covered):
    assert FusedPass(forms(recipe, 3, (32, 32)), (32, 32), 3).length == covered


@pytest.mark.skipif(sys.platform != "linux", reason="uses mprotect")
@pytest.mark.slow
def test_it_never_reads_outside_the_images():
    script = """
import ctypes, mmap, numpy as np
from trainer.transforms.kernel import fused_kernel
page = mmap.PAGESIZE
memory = np.frombuffer(mmap.mmap(-1, 3 * page), np.uint8)
for start in (0, 2 * page):
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + start), page, 0) == 0
windows = np.array([[0, -9, 1, 1], [0, 9, 1, 1], [0, 22, 1, -1], [0, 40, 1, -1]] * 2, np.int32)
rows = np.repeat([0, page // 1024 - 1], 4)
table, out = np.ones((4, 16), "f"), np.empty(8192, "f")
for border in ("constant", "reflect"):
    kernel = fused_kernel(1, True, False, border)
    kernel(memory[page:-page], rows, windows, windows[:0], table, out, page, len(rows), 0, 32, 32, 32, 32)
    print(out.min(), out.max())
"""
    output = subprocess.check_output([sys.executable, "-c", script], env=environment(), text=True)
    assert output.split() == ["1.0"] * 4
