import pytest
import timm
import torchvision

from trainer.errors import UserError
from trainer.models.patches import refuse_lost_edge

MODELS = {
    "vit": lambda: timm.create_model("test_vit", img_size=(64, 69), dynamic_img_size=False),
    "any size": lambda: timm.create_model("test_vit", dynamic_img_size=True),
    "padding": lambda: timm.create_model("test_vit", dynamic_img_size=True, dynamic_img_pad=True),
    "convnext": lambda: timm.create_model("test_convnext"),
    "resnet": lambda: timm.create_model("test_resnet"),
    "swin": lambda: torchvision.models.SwinTransformer([4, 4], 8, [2], [1], [2, 2]),
}


@pytest.mark.parametrize(
    ("name", "nearest"), [("vit", "64 or 80"), ("any size", "64 or 80"), ("convnext", "68 or 72"), ("swin", "68 or 72")]
)
def test_a_side_that_would_lose_its_edge_is_refused_with_the_nearest_that_fit(name, nearest):
    with pytest.raises(UserError, match=f"a side of 69, .* the side is {nearest}"):
        refuse_lost_edge(MODELS[name](), (3, 64, 69))


@pytest.mark.parametrize(("name", "side"), [("padding", 69), ("resnet", 69), ("any size", 80), ("swin", 68)])
def test_an_image_that_is_seen_whole_is_taken_and_the_model_left_as_it_was(name, side):
    model = MODELS[name]()
    refuse_lost_edge(model, (3, 64, side))
    assert not any(each._forward_pre_hooks for each in model.modules())
