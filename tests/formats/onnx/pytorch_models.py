"""Models of the kinds that people export from PyTorch. A shape's "T" may be left free."""

import torch
from torch import nn
from torch.nn import functional as F

MODELS = {}
IMAGE, SERIES, WAVES, TEXT, ROW = (3, 14, 12), ("T", 6), (6, "T"), ("T", int), (6,)


class Made(nn.Module):
    def __init__(self, function, parts):
        super().__init__()
        self.function, self.parts = function, nn.ModuleDict(parts)

    def forward(self, *xs):
        return self.function(*xs, **self.parts)


def model(*shapes, **parts):
    """Enter a function of the inputs and of these modules."""

    def enter(function):
        MODELS[function.__name__] = Made(function, parts), shapes

    return enter


def row(name, shape, *modules):
    MODELS[name] = Made(lambda x, layers: layers(x), {"layers": nn.Sequential(*modules)}), (shape,)


def conv_block(inputs, outputs, size, activation, **options):
    conv = nn.Conv2d(inputs, outputs, size, padding=size // 2, bias=False, **options)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), activation)


def parameter(*shape):
    return nn.ParameterList([torch.randn(shape)])


row("mlp", ROW, nn.Linear(6, 9), nn.BatchNorm1d(9), nn.ReLU(), nn.Dropout(), nn.Linear(9, 3))
row("mlp_on_images", IMAGE, nn.Flatten(), nn.Linear(504, 9), nn.Tanh(), nn.Linear(9, 2))
for each in [
    *(nn.GELU(), nn.SiLU(), nn.Mish(), nn.Hardswish(), nn.Hardsigmoid(), nn.ELU(0.7), nn.SELU()),
    *(nn.CELU(2), nn.LeakyReLU(0.3), nn.PReLU(8), nn.ReLU6(), nn.Hardtanh(-0.3, 2), nn.GLU(1)),
    *(nn.Softsign(), nn.Softmax(1), nn.LogSoftmax(1), nn.Tanhshrink(), nn.Softplus()),
    *(nn.GroupNorm(2, 8), nn.InstanceNorm2d(8, affine=True), nn.LayerNorm([8, 12, 10])),
    *(nn.PixelShuffle(2), nn.PixelUnshuffle(2), nn.ReflectionPad2d(2), nn.ZeroPad2d((1, 0, 2, -1))),
    *(nn.ReplicationPad2d((0, 1, 2, 3)), nn.ConstantPad2d(1, 0.5), nn.AdaptiveAvgPool2d((3, 2))),
    nn.AdaptiveMaxPool2d(1),
]:
    row(type(each).__name__, IMAGE, nn.Conv2d(3, 8, 3), each)
for name, each in {
    "gelu_tanh": nn.GELU("tanh"),
    "max_pool_ceil": nn.MaxPool2d(3, 2, ceil_mode=True),
    "avg_pool_ceil": nn.AvgPool2d(3, 2, 1, ceil_mode=True),
    "avg_pool_of_real_cells": nn.AvgPool2d((3, 2), 1, 1, count_include_pad=False),
    "same_and_even": nn.Conv2d(8, 4, (4, 2), padding="same", groups=2),
    "dilated": nn.Conv2d(8, 4, (3, 2), padding=(0, 2), dilation=(1, 3)),
    "circular": nn.Conv2d(8, 4, 3, padding=1, padding_mode="circular"),
    "transposed": nn.ConvTranspose2d(8, 3, (3, 4), 2, 1, output_padding=(1, 0)),
    "transposed_in_groups": nn.ConvTranspose2d(8, 6, 3, (2, 1), 1, groups=2, dilation=2),
    "nearest": nn.Upsample(scale_factor=2),
    "nearest_to_a_size": nn.Upsample((17, 7)),
    "bilinear": nn.Upsample(scale_factor=(2, 3), mode="bilinear"),
    "bilinear_to_a_size": nn.Upsample((19, 6), mode="bilinear", align_corners=True),
    "bicubic": nn.Upsample(scale_factor=1.5, mode="bicubic"),
}.items():
    row(name, IMAGE, nn.Conv2d(3, 8, 3), each)
row(
    "lenet",
    IMAGE,
    *(nn.Conv2d(3, 5, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(5, 7, 2), nn.Dropout2d()),
    *(nn.Flatten(), nn.ReLU(), nn.Linear(140, 4), nn.LogSoftmax(1)),
)
row(
    "generator",
    ROW,
    *(nn.Linear(6, 24), nn.Unflatten(1, (4, 3, 2)), nn.BatchNorm2d(4)),
    *(nn.ConvTranspose2d(4, 1, 4, 2, 1), nn.Tanh()),
)
row(
    "waves",
    WAVES,
    *(nn.Conv1d(6, 8, 3, padding=1), nn.BatchNorm1d(8), nn.ReLU(), nn.MaxPool1d(3, 2, 1)),
    *(nn.Conv1d(8, 4, 2, dilation=2, groups=2), nn.AvgPool1d(2), nn.Conv1d(4, 3, 1)),
)
row("waves_pooled", WAVES, nn.Conv1d(6, 8, 5, 2), nn.AdaptiveAvgPool1d(1), nn.Flatten())
row("waves_flattened", (6, 11), nn.Conv1d(6, 8, 3), nn.Flatten(), nn.Linear(72, 2))
row("waves_grown", (6, 11), nn.ConvTranspose1d(6, 4, 3, 2), nn.GroupNorm(2, 4))
row("waves_normed", WAVES, nn.Conv1d(6, 4, 3), nn.InstanceNorm1d(4))


@model(
    IMAGE,
    stem=conv_block(3, 8, 3, nn.Hardswish(), stride=2),
    wide=nn.Sequential(
        conv_block(8, 16, 1, nn.SiLU()), conv_block(16, 16, 5, nn.ReLU6(), groups=16)
    ),
    gate=nn.Sequential(nn.Conv2d(16, 4, 1), nn.ReLU(), nn.Conv2d(4, 16, 1), nn.Hardsigmoid()),
    narrow=conv_block(16, 8, 1, nn.Identity()),
    head=nn.Linear(8, 5),
)
def mobile_net(x, stem, wide, gate, narrow, head):
    h = wide(x := stem(x))
    x = x + narrow(h * gate(F.adaptive_avg_pool2d(h, 1)))
    return head(x.mean((2, 3)))


@model(IMAGE, conv=nn.Conv2d(3, 8, 3), gate=nn.Linear(8, 8), where=nn.Conv2d(2, 1, 3, padding=1))
def channel_and_place_gates(x, conv, gate, where):
    n, depth, _, _ = (x := conv(x)).shape
    shares = gate(F.adaptive_avg_pool2d(x, 1).view(n, depth)).sigmoid()
    x = x * shares.view(n, depth, 1, 1).expand_as(x)
    return x * where(torch.cat([x.mean(1, keepdim=True), x.amax(1, keepdim=True)], 1)).sigmoid()


@model(IMAGE, a=nn.Conv2d(3, 8, 1), b=nn.Conv2d(4, 4, 3, padding=1), c=nn.Conv2d(8, 2, 1))
def shuffle_net(x, a, b, c):
    kept, changed = a(x).chunk(2, 1)
    n, depth, height, width = (x := torch.cat([kept, b(changed)], 1)).shape
    return c(x.view(n, 2, depth // 2, height, width).transpose(1, 2).reshape(n, -1, height, width))


@model(IMAGE, down=nn.Conv2d(3, 4, 3), deep=nn.Conv2d(4, 6, 3), last=nn.Conv2d(10, 2, 1))
def u_net(x, down, deep, last):
    x = down(x).relu()
    up = F.interpolate(deep(F.max_pool2d(x, 2)), scale_factor=2)
    return last(torch.cat([x[:, :, 2:-2, 2:-2], up], 1)).softmax(1)


@model(
    IMAGE,
    conv=nn.Conv2d(3, 3, 3, padding=1, groups=3),
    norm=nn.LayerNorm(3),
    mix=nn.Linear(3, 3),
    gain=parameter(3),
)
def conv_next(x, conv, norm, mix, gain):
    return x + (gain[0] * F.gelu(mix(norm(conv(x).permute(0, 2, 3, 1))))).permute(0, 3, 1, 2)


@model(IMAGE, fine=nn.Conv2d(12, 14, 1), coarse=nn.Conv2d(14, 14, 3, 2))
def detector(x, fine, coarse):
    x = x - torch.tensor([0.4, 0.5, 0.6]).view(1, 3, 1, 1)
    x = x / torch.tensor([2.0, 3, 4]).view(3, 1, 1)
    maps = [fine(torch.cat([x[..., a::2, b::2] for a in (0, 1) for b in (0, 1)], 1))]
    rows = []
    for stride, each in zip((2, 4), [*maps, coarse(maps[0])], strict=True):
        n, _, height, width = each.shape
        y = each.view(n, 2, 7, height, width).permute(0, 1, 3, 4, 2).sigmoid()
        places = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
        anchors = torch.tensor([[3.0, 5], [8, 2]]).view(1, 2, 1, 1, 2)
        centre, size, rest = y.split([2, 2, 3], 4)
        centre = (centre * 2 - 0.5 + torch.stack(places, -1)) * stride
        rows.append(torch.cat([centre, (size * 2) ** 2 * anchors, rest], 4).view(n, -1, 7))
    return torch.cat(rows, 1)


@model(IMAGE, boxes=nn.Conv2d(3, 16, 3, 3), mean=nn.Conv2d(4, 1, 1, bias=False))
def detector_by_distributions(x, boxes, mean):
    n = x.shape[0]
    sides = mean(boxes(x).view(n, 4, 4, -1).transpose(2, 1).softmax(1)).view(n, 4, -1)
    near, far = sides.chunk(2, 1)
    anchors = torch.arange(32.0).view(1, 2, 16)
    return torch.cat([(anchors - near + far) / 2, (near + far).exp().clamp(max=1.1)], 1)


@model(IMAGE, IMAGE, tower=nn.Sequential(nn.Conv2d(3, 2, 5, 3), nn.Flatten(), nn.Linear(24, 7)))
def siamese(a, b, tower):
    a, b = tower(a), tower(b)
    return F.cosine_similarity(a, b), (a - b).abs().sum(1), F.normalize(torch.minimum(a, b))


@model(IMAGE, ROW, conv=nn.Conv2d(3, 4, 3), film=nn.Linear(6, 8), head=nn.Linear(10, 2))
def image_and_row(image, row, conv, film, head):
    gain, shift = film(row)[:, :, None, None].chunk(2, 1)
    image = conv(image) * (1 + gain) + shift
    return image, head(torch.cat([image.flatten(2).max(2)[0], row], 1))


@model((int,), (int,), users=nn.Embedding(7, 5), films=nn.Embedding(9, 5), bias=nn.Embedding(9, 1))
def recommender(user, film, users, films, bias):
    return (users(user) * films(film)).sum(1) + bias(film).squeeze(1)


@model((2, int), ROW, a=nn.Embedding(7, 2), b=nn.Embedding(9, 3), head=nn.Linear(11, 1))
def table(codes, numbers, a, b, head):
    return head(torch.cat([a(codes[:, 0]), b(codes[:, 1]), numbers], 1)).sigmoid()


for kind in (nn.RNN, nn.GRU, nn.LSTM):
    for both in (False, True):
        cell = kind(6, 5, 2, batch_first=True, bidirectional=both)
        MODELS[f"{'bi' * both}{kind.__name__}"] = (
            Made(
                lambda x, cell, head: head(cell(x)[0][:, -1]),
                {"cell": cell, "head": nn.Linear(5 + 5 * both, 2)},
            ),
            (SERIES,),
        )


@model(
    TEXT, words=nn.Embedding(7, 4), cell=nn.LSTM(4, 5, 2, bidirectional=True), head=nn.Linear(10, 2)
)
def text_by_last_states(x, words, cell, head):
    _, (h, _) = cell(words(x.t()))
    return head(torch.cat([h[-2], h[-1]], 1))


@model(TEXT, words=nn.Embedding(7, 4), cell=nn.GRU(4, 5, batch_first=True), head=nn.Linear(5, 7))
def tagger(x, words, cell, head):
    y, h = cell(words(x), torch.zeros(1, x.shape[0], 5))
    return head(y).log_softmax(-1), h


@model(SERIES, cell=nn.GRU(6, 5, batch_first=True), first=parameter(1, 1, 5), score=nn.Linear(5, 1))
def learned_start_and_weighted_steps(x, cell, first, score):
    y, _ = cell(x, first[0].expand(1, x.shape[0], 5).contiguous())
    return (score(y).softmax(1) * y).sum(1)


@model(
    SERIES, SERIES, encoder=nn.GRU(6, 4, batch_first=True), decoder=nn.GRU(6, 4, batch_first=True)
)
def encoder_and_decoder(source, target, encoder, decoder):
    return decoder(target, encoder(source)[1])[0]


@model((4, 6), encoder=nn.LSTM(6, 3, batch_first=True), decoder=nn.LSTM(6, 3, batch_first=True))
def cell_state_handed_on(x, encoder, decoder):
    y, (_, c) = decoder(x.flip(1), encoder(x)[1])
    return y, c


@model((5, 6), cell=nn.GRUCell(6, 4))
def unrolled(x, cell):
    h = None
    for step in x.unbind(1):
        h = cell(step, h)
    return h


@model(
    IMAGE,
    conv=nn.Conv2d(3, 2, 3, (3, 1)),
    cell=nn.LSTM(8, 3, bidirectional=True),
    head=nn.Linear(6, 5),
)
def read_from_an_image(x, conv, cell, head):
    return head(cell(conv(x).flatten(1, 2).permute(2, 0, 1))[0]).transpose(0, 1)


@model(TEXT, words=nn.Embedding(7, 4), short=nn.Conv2d(1, 3, (2, 4)), long=nn.Conv1d(4, 3, 4))
def text_by_windows(x, words, short, long):
    x = words(x)
    found = short(x.unsqueeze(1)).relu().squeeze(3), long(x.transpose(1, 2))
    return torch.cat([*(each.max(2)[0] for each in found), x.mean(1)], 1)


@model(
    WAVES,
    a=nn.utils.parametrizations.weight_norm(nn.Conv1d(6, 6, 3, padding=4, dilation=2)),
    b=nn.Conv1d(6, 6, 2),
)
def causal_waves(x, a, b):
    x = x + a(x)[:, :, :-4].relu()
    return b(F.pad(x, (1, 0)))[:, :, -1]


@model((11, 6), over_time=nn.Linear(11, 4))
def linear_forecast(x, over_time):
    mean, spread = x.mean(1, keepdim=True), (x.var(1, keepdim=True, unbiased=False) + 1e-5).sqrt()
    return over_time(((x - mean) / spread).transpose(1, 2)).transpose(1, 2) * spread + mean


@model(
    SERIES, block=nn.TransformerEncoderLayer(6, 2, 7, batch_first=True), places=parameter(1, 30, 6)
)
def transformer(x, block, places):
    return block(x + places[0][:, : x.shape[1]]).mean(1)


@model(
    TEXT,
    words=nn.Embedding(7, 8),
    places=nn.Embedding(30, 8),
    qkv=nn.Linear(8, 24),
    out=nn.Linear(8, 8),
)
def gpt(x, words, places, qkv, out):
    n, steps = x.shape
    x = words(x) + places(torch.arange(steps))
    q, k, v = (each.view(n, steps, 2, 4).transpose(1, 2) for each in qkv(x).split(8, 2))
    mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
    return F.linear(x + out(mixed.transpose(1, 2).reshape(n, steps, 8)), words.weight)


@model(
    IMAGE,
    patches=nn.Conv2d(3, 8, 4, 4),
    first=parameter(1, 1, 8),
    places=parameter(1, 10, 8),
    mix=nn.MultiheadAttention(8, 2, batch_first=True),
)
def vision_transformer(x, patches, first, places, mix):
    x = patches(x).flatten(2).transpose(1, 2)
    x = torch.cat([first[0].expand(x.shape[0], -1, -1), x], 1) + places[0]
    return (x + mix(x, x, x)[0])[:, 0]
