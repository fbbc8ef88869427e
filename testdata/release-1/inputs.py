"""Made-up data, and the specs that the release trained on it."""

import datetime
import json
from pathlib import Path

import numpy as np
from PIL import Image


def day(number):
    return datetime.date(2023, 1, 1) + datetime.timedelta(int(number))


def write_table(path, header, rows):
    lines = [header, *(",".join(map(str, row)) for row in rows)]
    path.write_text("\n".join(lines) + "\n", "utf-8")


def write_data(folder: Path):
    random = np.random.default_rng(1)

    def noisy(value, spread=1.0):
        return round(value + spread * random.normal(), 2)

    def plant(n):
        height = "NA" if n % 13 == 5 else noisy(20 + 4 * (n % 3), 2)
        soil = random.choice(["clay", "loam", "sand"])
        return height, noisy(5 - n % 3), soil, ["fern", "Moss", "édelweiss"][n % 3]

    write_table(folder / "plants.csv", "height,width,soil,species", map(plant, range(60)))
    new = [(21.5, 4.4, "clay"), ("NA", 3.1, "sand"), (27.0, 2.5, "peat"), (24.2, 4.0, "")]
    write_table(folder / "new_plants.csv", "height,width,soil", new)

    def rent(n):
        area, town = noisy(60, 15), n % 3
        price = noisy(9 * area + 80 * town + n, 20)
        return day(random.integers(400)), ["east", "north", "west"][town], area, price

    write_table(folder / "rents.csv", "listed,town,area,rent", map(rent, range(50)))
    new = [("west", day(30), 55.5), ("south", day(390), 71.0), ("east", "", 48.2)]
    write_table(folder / "new_rents.csv", "town,listed,area", new)

    def sales(days):
        for n in days:
            for shop, size in {"kiosk": 6, "market": 300}.items():
                price = "" if n % 17 == 9 else noisy(size / 3, size / 30)
                yield day(n), shop, price, noisy(size * (1 + 0.3 * np.sin(n)), size / 20)

    write_table(folder / "sales.csv", "date,shop,price,sold", sales(range(40)))
    write_table(folder / "new_sales.csv", "date,shop,price,sold", sales(range(40, 47)))

    pairs = [(user, film) for user in range(8) for film in range(6)]
    stars = [(f"u{u}", 100 + f, noisy(3 + np.sin(u * f), 0.2)) for u, f in pairs]
    write_table(folder / "ratings.csv", "user,film,stars", stars)
    write_table(folder / "new_ratings.csv", "user,film", [("u3", 101), ("u9", 104), ("u0", 999)])

    for name, count in {"stripes": 6, "new_stripes": 1}.items():
        for axis, direction in enumerate(["across", "down"]):
            (folder / name / direction).mkdir(parents=True)
            for number in range(count):
                pixels = random.integers(0, 90, (6 + number % 2 * 2, 6, 3), np.uint8)
                pixels.swapaxes(0, axis)[::2] += 150
                Image.fromarray(pixels).save(folder / name / direction / f"{number}.png")

    words = random.choice(["the cat ", "a dog ", "ran. ", "sat.\n", "café "], 50)
    (folder / "words.txt").write_text("".join(words), "utf-8")
    (folder / "new_words.txt").write_text("the cat sat.\na do", "utf-8")

    x = random.normal(size=(45, 3)).astype(np.float32)
    np.savez(folder / "points.npz", x=x, target=np.sin(x[:, :2]))
    np.save(folder / "two_points.npy", x[:2])
    np.save(folder / "new_points.npy", random.normal(size=(11, 3)).astype(np.float32))


def linear(width, **options):
    return {"kind": "linear", "out_features": width, **options}


def spec(inputs, layers, loss, data, *, metrics=(), batch=8, training=(), **keys):
    return {
        "schema_version": 1,
        "model": {"batch": batch},
        "inputs": inputs,
        "layers": layers,
        "loss": {"kind": loss},
        "optimizer": {"kind": "adam", "learning_rate": 0.02},
        "training": {"epochs": 4, "seed": 1, "metrics": list(metrics), **dict(training)},
        "data": {"root": "../data", **data},
        **keys,
    }


TABLE = [{"name": "x", "shape": ["batch", "features"]}]
POINTS = [{"name": "x", "shape": ["batch", 3], "normalize": "standard"}]
HIDDEN = linear(5, activation="tanh")
EMBEDDING = {"kind": "embedding", "embedding_dim": 3, "padding_idx": 0}
UNIT = [
    linear(4, name="fc", bias=False),
    {"name": "norm", "kind": "batch_norm", "activation": "tanh"},
    {"name": "drop", "kind": "dropout", "p": 0.25},
    {"kind": "add", "inputs": ["h", "drop"]},
]
DECODER = [
    {"name": "norm", "kind": "rms_norm"},
    {"name": "attend", "kind": "attention", "num_heads": 2, "causal": True, "bias": False},
    {"kind": "add", "inputs": ["h", "attend"]},
]
SPECS = {
    "classifier": spec(
        TABLE,
        [HIDDEN, linear("classes")],
        "cross_entropy",
        {"train": "plants.csv", "validation": 0.2, "test": 0.2, "columns": {"target": "species"}},
        metrics=["accuracy", "roc_auc"],
        training={"early_stopping": {"patience": 2}},
    ),
    "regression": spec(
        TABLE,
        [HIDDEN, linear(1)],
        "mse",
        {
            "train": "rents.csv",
            "test": 0.2,
            "columns": {"target": "rent"},
            "column_types": {"listed": "date"},
        },
        metrics=["mae", "r2"],
    ),
    "forecast": spec(
        [{"name": "history", "shape": ["batch", 5, "features"]}],
        [{"kind": "gru", "hidden_size": 4, "output": "last"}, linear(2)],
        "mse",
        {
            "train": "sales.csv",
            "validation": 0.15,
            "test": 0.15,
            "columns": {"target": "sold"},
            "time_column": "date",
            "group_column": "shop",
            "window": {"length": 5, "horizon": 2},
        },
        metrics=["rmse"],
    ),
    "vocabulary": spec(
        [{"name": name, "shape": ["batch"], "vocabulary": f"{name}s"} for name in ("user", "film")],
        [
            {"name": "taste", "input": "user", "num_embeddings": "users", **EMBEDDING},
            {"name": "traits", "input": "film", "num_embeddings": "films", **EMBEDDING},
            {"name": "stars", "kind": "formula", "formula": "sum(taste * traits, dim=1)"},
        ],
        "huber",
        {
            "train": "ratings.csv",
            "test": 0.2,
            "columns": {"user": "user", "film": "film", "target": "stars"},
            "target_transform": "log1p",
        },
        optimizer={"kind": "rmsprop", "momentum": 0.5},
    ),
    "images": spec(
        [
            {
                "name": "image",
                "shape": ["batch", 3, 6, 6],
                "normalize": "standard",
                "resize": "crop",
                "augment": {"flip": True, "crop_padding": 1},
            }
        ],
        [
            {"kind": "conv2d", "out_channels": 2, "kernel_size": 3, "activation": "tanh"},
            {"kind": "avg_pool2d", "kernel_size": 2},
            {"kind": "flatten"},
            linear("classes"),
        ],
        "cross_entropy",
        {"train": "stripes"},
        batch=3,
        optimizer={"kind": "sgd", "learning_rate": 0.1, "momentum": 0.9},
    ),
    "text": spec(
        [{"name": "text", "shape": ["batch", 8], "dtype": "int32"}],
        [
            {"name": "embed", "kind": "embedding", "num_embeddings": "classes", "embedding_dim": 4},
            {"name": "body", "kind": "block", "block": "decoder", "repeat": 2},
            linear("classes", bias=False, share="embed"),
        ],
        "cross_entropy",
        {"train": {"text": {"kind": "text", "file": "words.txt"}}},
        metrics=["perplexity"],
        blocks={"decoder": {"inputs": ["h"], "layers": DECODER}},
    ),
    "blocks": spec(
        POINTS,
        [linear(4), {"name": "body", "kind": "block", "block": "unit", "repeat": 3}, linear(2)],
        "mse",
        {"train": "points.npz", "validation": 0.2},
        blocks={"unit": {"inputs": ["h"], "layers": UNIT}},
        optimizer={"kind": "adamw", "learning_rate": 0.02, "schedule": {"kind": "cosine"}},
        training={"log_every": 1},
    ),
    "phases": {
        **spec(POINTS, [HIDDEN, linear(2)], "mse", {"train": "points.npz"}),
        "model": {"batch": "all", "dtype": "float64"},
        "optimizer": [
            {"kind": "adam", "steps": 3},
            {"kind": "lbfgs", "history_size": 3, "steps": 9},
        ],
        "training": {"log_every": 1},
    },
    "version_0": {
        "schema_version": 0,
        "model": {"batch": 2, "dtype": "float32"},
        "inputs": [{"name": "x", "shape": [2, 3]}],
        "layers": [
            {
                "name": "y",
                "kind": "linear",
                "input": "x",
                "weight_shape": [3, 2],
                "bias_shape": [2, 2],
            }
        ],
        "loss": {"kind": "mse", "prediction": "y", "target_shape": [2, 2]},
        "optimizer": {"kind": "sgd", "learning_rate": 0.1},
        "training": {"steps": 5, "seed": 7, "log_every": 2},
        "data": {
            "x": {"kind": "uniform_seeded", "range": [-1, 1]},
            "target": {"kind": "inline", "values": [0, 1, 1, 0]},
            "params": {"kind": "uniform_seeded", "weight_range": [-1, 1], "bias_range": [0, 1]},
        },
    },
}


def write_specs(folder: Path):
    for name, each in SPECS.items():
        named = {**each, "model": {"name": name, **each["model"]}}
        (folder / f"{name}.json").write_text(json.dumps(named) + "\n")
