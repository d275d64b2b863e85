"""Arguments and inputs that a layer cannot take."""

import pytest

import jitnet as jn


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: jn.ConvTranspose(0, 2), "ConvTranspose: filters must be at least 1"),
        (lambda: jn.ConvTranspose(1, 2, pad="full"), "pad must be one of same, valid"),
        (lambda: jn.ConvTranspose(1, 2, output_pad=-1), "output_pad must be at least 0"),
        (lambda: jn.ConvTranspose(1, 2, stride=(2, 1), output_pad=1), "below the stride"),
        (lambda: jn.ConvTranspose(1, 2, stride=2, pad="same", output_pad=1), "remove output_pad"),
        (lambda: jn.GroupNorm(0), "GroupNorm: groups must be at least 1"),
        (lambda: jn.GroupNorm(1, eps=0), "GroupNorm: eps must be above 0"),
        (lambda: jn.RMSNorm(eps=-1), "RMSNorm: eps must be above 0"),
        (lambda: jn.Upsample(2, mode="bicubic"), "mode must be one of nearest, bilinear"),
        (lambda: jn.Upsample(2, align_corners=True), 'align_corners needs mode="bilinear"'),
    ],
)
def test_a_bad_argument(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize(
    ("shape", "layer", "message"),
    [
        (6, jn.ConvTranspose(1, 2), "must be an image"),
        ((3, 1, 2), jn.ConvTranspose(1, 2, pad=1), "leaves nothing of its 4x2 output"),
        (6, jn.GlobalMaxPool(), "must be an image"),
        (6, jn.Upsample(2, mode="bilinear"), "must be an image"),
        ((2, 2, 6), jn.GroupNorm(4), "4 groups must divide its 6 input channels"),
    ],
)
def test_an_input_that_does_not_fit(shape, layer, message):
    with pytest.raises(ValueError, match=rf"{type(layer).__name__} \(layer 0\): .*{message}"):
        jn.Net(shape, [layer])
