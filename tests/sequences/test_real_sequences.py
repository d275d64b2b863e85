"""Sequence nets on public data, with the default initialisers. `pytest -s` shows the figures."""

import os
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import jitnet as jn


@pytest.fixture
def data():
    if not os.environ.get("JITNET_FIXTURES"):
        pytest.skip("JITNET_FIXTURES does not name the folder with the series and the texts")
    return Path(os.environ["JITNET_FIXTURES"], "data")


def utterances(path):
    """A line has each channel's values in turn, and then the speaker."""
    lines = [line.split(":") for line in path.read_text().partition("@data")[2].split()]
    x = [np.array([channel.split(",") for channel in line[:-1]], float).T for line in lines]
    return x, [line[-1] for line in lines]


def test_japanese_vowels(data):
    train, test = (utterances(data / f"JapaneseVowels_{part}.ts") for part in ("TRAIN", "TEST"))
    layers = [jn.Standardize(), jn.LSTM(64, bidirectional=True), jn.Dense(9)]
    net = jn.Net(jn.Input(12, sequence=True), layers, loss="cross_entropy", seed=0)
    jn.Trainer(net, jn.Adam(3e-3), batch_size=16, clip_norm=1).fit(*train, epochs=30)
    print(f"JapaneseVowels: accuracy {(accuracy := net.evaluate(*test).accuracy):.4f}")
    assert accuracy >= 0.93


def test_sms_spam(data):
    lines = (data / "sms_spam.tsv").read_text(encoding="utf-8").rstrip("\n").split("\n")
    labels, texts = zip(*(line.split("\t", 1) for line in lines), strict=True)
    messages = [re.findall(r"\w+|\S", text.lower()) for text in texts]
    test, train = np.split(np.random.default_rng(0).permutation(len(lines)), [len(lines) // 5])
    counts = Counter(word for row in train for word in messages[row])
    ids = {word: n for n, word in enumerate((w for w in counts if counts[w] > 1), start=1)}

    def encoded(rows):
        x = [[ids.get(word, 0) for word in messages[row]] for row in rows]
        return x, [labels[row] for row in rows]

    layers = [jn.Embedding(32), jn.GRU(32), jn.Dense(2)]
    net = jn.Net(jn.Input(ids=len(ids) + 1, sequence=True), layers, loss="cross_entropy", seed=0)
    trainer = jn.Trainer(net, jn.Adam(3e-3), clip_norm=1)
    trainer.fit(*encoded(train), epochs=8, validation=0.1, callbacks=[jn.EarlyStopping(patience=2)])
    print(f"SMS: accuracy {(accuracy := net.evaluate(*encoded(test)).accuracy):.4f}")
    assert accuracy >= 0.97


def beijing(data):
    """Return each hour's features, its reading in hundreds or NaN, and its year."""
    table, _ = jn.datasets.read_table(data / "beijing_pm25.csv", label=None)
    table = {name: column[24:] for name, column in table.items()}  # the first day has no readings
    measured, angle = table["pm2.5"] / 100, table["hour"] * np.pi / 12
    latest = np.maximum.accumulate(np.where(np.isnan(measured), 0, np.arange(len(measured))))
    weather = [table[name] for name in ("DEWP", "TEMP", "PRES", "Iws")]
    winds = [table["cbwd"] == wind for wind in ("NW", "NE", "SE")]
    series = np.column_stack([measured[latest], *weather, *winds, np.sin(angle), np.cos(angle)])
    return series, measured, table["year"]


@pytest.mark.slow
def test_intervals_for_each_of_beijings_next_24_hours(data):
    """It trains on 2010 to 2013, of which it holds out the end, and is tested on 2014."""
    series, measured, year = beijing(data)
    (x, y), (x_test, y_test) = (
        jn.datasets.windows(series[hours], 48, horizon=range(1, 25), targets=measured[hours])
        for hours in (year < 2014, year == 2014)
    )
    layers, loss = (
        [jn.Standardize(), jn.GRU(32), jn.Dense(72)],
        jn.losses.Quantile([0.05, 0.5, 0.95]),
    )
    net = jn.Net(jn.Input(10, steps=48), layers, loss=loss, seed=0)
    jn.Trainer(net, jn.Adam(2e-3), batch_size=64, clip_norm=1).fit(
        x, y, mask=~np.isnan(y), epochs=10, validation=0.2, callbacks=[jn.EarlyStopping(patience=2)]
    )
    low, _, high = np.sort(net.predict(x_test).reshape(-1, 24, 3)).transpose(2, 0, 1)
    covered = np.where(np.isnan(y_test), np.nan, (low <= y_test) & (y_test <= high))
    by_hour = np.nanmean(covered, axis=0)
    print(f"Beijing: {by_hour.mean():.3f} covered, from {by_hour.min():.3f} to {by_hour.max():.3f}")
    assert 0.85 < by_hour.mean() < 0.95


@pytest.mark.slow
def test_beijings_air_six_hours_ahead(data):
    """It trains on 2010 to 2012, stops by 2013, and is tested on 2014."""
    series, measured, year = beijing(data)

    def part(*years):
        hours = np.isin(year, years)
        x, y = jn.datasets.windows(series[hours], 24, horizon=6, targets=measured[hours])
        return x, np.nan_to_num(y), ~np.isnan(y)  # an hour without a reading has no weight

    layers = [jn.Standardize(), jn.GRU(32), jn.Dense(1)]
    net = jn.Net(jn.Input(10, steps=24), layers, loss="mse", seed=0)
    x, y, known = part(2010, 2011, 2012)
    stopping = [jn.EarlyStopping(patience=2)]
    jn.Trainer(net, jn.Adam(2e-3), batch_size=64, clip_norm=1).fit(
        x, y, sample_weight=known, epochs=10, validation=part(2013), callbacks=stopping
    )
    x, y, known = part(2014)
    ours, repeated = (
        100 * np.sqrt(np.mean((forecast - y)[known] ** 2))
        for forecast in (net.predict(x)[:, 0], x[:, -1, 0])
    )
    print(f"Beijing: RMSE {ours:.1f}, and {repeated:.1f} by repeating the last value")
    assert ours < repeated


@pytest.mark.slow
def test_nanogpts_recipe_on_tiny_shakespeare(data):
    text = (data / "tinyshakespeare.txt").read_text()
    alphabet, ids = np.unique(list(text), return_inverse=True)
    train, test = np.split(ids, [len(ids) * 9 // 10])
    embedding = jn.Embedding(128)
    blocks = [jn.TransformerBlock(4, causal=True, bias=False) for _ in range(4)]
    ending = [jn.LayerNorm(bias=False), jn.Unembedding(embedding)]
    layers = [embedding, jn.Positions(64), *blocks, *ending]
    net = jn.Net(jn.Input(ids=65, sequence=True), layers, loss="cross_entropy", seed=0)
    rate = jn.schedules.WarmUp(jn.schedules.Cosine(1e-3, 1900, end=1e-4), 100)
    trainer = jn.Trainer(net, jn.AdamW(rate, betas=(0.9, 0.99), weight_decay=0.1), clip_norm=1)

    x, y = jn.datasets.windows(train, 64, every_step=True)
    batches = np.random.default_rng(0).integers(len(x), size=(2000, 12))
    trainer.fit((x[rows], y[rows]) for rows in batches)
    loss = net.mean_loss(*jn.datasets.windows(test, 64, stride=64, every_step=True))
    written = "".join(alphabet[jn.generate(jn.Predictor(net), [0], 1000, temperature=0.8, seed=0)])
    words, known = re.findall("[a-z]+", written.lower()), set(re.findall("[a-z]+", text.lower()))
    share = np.mean([word in known for word in words])
    print(f"Shakespeare: loss {loss:.4f}; {share:.0%} of the words are real\n{written[:300]}")
    assert trainer.steps == 2000
    assert loss <= 1.93
    assert len(words) > 100
    assert share > 0.5
