"""Writes the made-up data of these examples: python make_data.py [FOLDER]."""

import csv
import sys
from pathlib import Path

import numpy as np
from PIL import Image


def payments(random, rows=2000):
    """About one in forty is a fraud, which is likelier when large, online and at night."""
    amount = np.round(random.lognormal(3.5, 1, rows), 2)
    hour, channel = random.integers(0, 24, rows), random.choice(["online", "shop"], rows)
    risk = 2 * (np.log(amount) - 3.5) + 4 * (hour < 5) + 3 * (channel == "online") - 9.5
    fraud = random.uniform(size=rows) < 1 / (1 + np.exp(-risk))
    kind = np.where(fraud, "fraud", "fair")
    return {"amount": amount, "hour": hour, "channel": channel, "kind": kind}


def sales(random, days=400):
    """Daily sales of three shops, each with its own size and its own busy days."""
    dates = np.datetime64("2023-01-02") + np.arange(days)
    size, week = np.array([[80], [120], [200]]), random.uniform(0.6, 1.4, (3, 7))
    season = 1 + 0.15 * np.sin(2 * np.pi * np.arange(days) / 91)
    sold = random.poisson(size * week[:, np.arange(days) % 7] * season)
    shops = np.repeat(["harbour", "market", "station"], days)
    return {"shop": shops, "date": np.tile(dates, 3), "sold": sold.ravel()}


def ratings(random, users=80, films=50, rows=2400):
    """Stars that follow from two hidden tastes, which each film has more or less of."""
    tastes, traits = random.normal(size=(users, 2)), random.normal(size=(films, 2))
    user, film = np.divmod(random.choice(users * films, rows, replace=False), films)
    liking = 3 + 0.8 * (tastes[user] * traits[film]).sum(1) + random.normal(0, 0.25, rows)
    return {
        "user": [f"u{each}" for each in user],
        "film": [f"f{each}" for each in film],
        "stars": np.clip(np.round(liking), 1, 5).astype(int),
    }


def messages(random, rows=150):
    """Each has a greeting, a complaint and an ending, and only the complaint tells the team."""
    complaints = {
        "accounts": [
            ["my password", "the login", "my profile", "the sign-in code", "my email address"],
            ["is locked", "will not reset", "was not recognised", "has expired"],
        ],
        "billing": [
            ["my card", "the invoice", "my refund", "the payment", "my subscription"],
            ["was charged twice", "shows the wrong amount", "was declined", "costs too much"],
        ],
        "delivery": [
            ["my parcel", "the box", "my order", "the courier", "the package"],
            ["never arrived", "is a week late", "went to the wrong house", "came in the rain"],
        ],
    }
    greetings = ["Hello,", "Hi there,", "Good morning,", "Sorry, but", "I think"]
    endings = ["again.", "- please help!", "today. Thanks", "and I do not know why."]
    teams = random.choice(list(complaints), rows)
    texts = [" ".join(map(random.choice, [greetings, *complaints[x], endings])) for x in teams]
    return {"message": texts, "team": teams}


def draw_signs(random, folder, each=20):
    """Light figures on a dark ground, saved at three sizes."""
    y, x = np.mgrid[-2:3, -2:3]
    figures = {
        "cup": (abs(x) == 2) | (y == 2),
        "diamond": abs(x) + abs(y) == 2,
        "rake": (y == 0) | ((x % 2 == 0) & (y > 0)),
    }
    for name, figure in figures.items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        for number in range(each):
            pixels = random.uniform(size=(12, 12)) < 0.03
            top, left = random.integers(1, 7, 2)
            pixels[top : top + 5, left : left + 5] = figure
            side = 12 * (1 + number % 3)
            image = Image.fromarray(pixels).resize((side, side), Image.Resampling.NEAREST)
            image.save(folder / name / f"{number:02}.png")


def main(folder):
    folder.mkdir(exist_ok=True)
    for seed, task in enumerate([payments, sales, ratings, messages]):
        columns = task(np.random.default_rng(seed))
        with (folder / f"{task.__name__}.csv").open("w", newline="") as file:
            rows = zip(*columns.values(), strict=True)
            csv.writer(file, lineterminator="\n").writerows([columns, *rows])
    draw_signs(np.random.default_rng(3), folder / "signs")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent / "data")
