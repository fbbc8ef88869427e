"""The layers for time series, written out a row and a value at a time."""

import torch


def rows_of(x, real):
    """Each row as a dict from a time to its value, without the padding."""
    for n, row in enumerate(x):
        yield {t: value for t, value in enumerate(row) if real is None or real[n, t]}


def differences(row, lag):
    return {t: row[t] - row[t - lag] for t in row if t - lag in row}


def average(x, values, weights=None):
    values = list(values)
    weights = [1] * len(values) if weights is None else list(weights)
    total = sum((w * value for w, value in zip(weights, values, strict=True)), 0 * x[0, 0])
    return total / (sum(weights) or 1)


def mean_change(x, lags, decay=1.0, real=None):
    def mean(row, each):
        for lag in each if isinstance(each, list) else [each]:
            row = differences(row, lag)
        return average(x, map(abs, row.values()), (decay ** (x.shape[1] - t) for t in row))

    return torch.stack([torch.stack([mean(row, n) for n in lags]) for row in rows_of(x, real)])


def seasonal_pattern(x, period, horizon=0, decay=1.0, real=None):
    length, patterns = x.shape[1], []
    for row in rows_of(x, real):
        changes = differences(row, 1)
        drift, steps = average(x, changes.values()), []
        for step in range(period):
            times = [t for t in changes if t % period == step]
            weights = [decay ** ((length - 1 - t) // period) for t in times]
            steps.append(average(x, (changes[t] - drift for t in times), weights))
        pattern = (torch.stack(steps) - torch.stack(steps).mean()).cumsum(0)
        patterns.append((pattern - pattern.mean())[torch.arange(length + horizon) % period])
    return torch.stack(patterns)


def local_trend(x, decays, eps=1.0, real=None):
    fits = []
    for row in rows_of(x, real):
        means, slopes = [], []
        for decay in decays:
            weights = [decay ** (x.shape[1] - 1 - t) for t in row]
            time, mean = average(x, row, weights), average(x, row.values(), weights)
            covariance = average(x, ((t - time) * (row[t] - mean) for t in row), weights)
            means.append(mean)
            slopes.append(covariance / (average(x, ((t - time) ** 2 for t in row), weights) + eps))
        fits.append(torch.stack(means + slopes))
    return torch.stack(fits)
