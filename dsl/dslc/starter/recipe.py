"""The network and the training that suit a table."""

from typing import Any

from dslc_runtime.engine import Array


def table_spec(
    name: str, rows: int, class_sizes: Array | None, data: dict[str, Any]
) -> dict[str, Any]:
    """Larger tables get a wider network, larger batches, a lower rate and fewer epochs."""
    if rows < 2_000:
        widths, batch, rate, epochs, patience = [64], 32, 0.01, 300, 30
    elif rows < 100_000:
        widths, batch, rate, epochs, patience = [128, 64], 128, 0.003, 100, 10
    else:
        widths, batch, rate, epochs, patience = [256, 128], 512, 0.002, 20, 3
    layers: list[dict[str, Any]] = []
    for number, width in enumerate(widths, 1):
        hidden = {"kind": "linear", "out_features": width, "activation": "relu"}
        layers.append({"name": f"hidden{number}", **hidden})
    if class_sizes is None:
        outputs: int | str = 1
        loss, metrics = "mse", ["mae", "rmse", "r2"]
    else:
        layers.append({"name": "dropout", "kind": "dropout", "p": 0.1})
        outputs, loss, metrics = "classes", "cross_entropy", ["accuracy", "f1"]
        if len(class_sizes) == 2 and class_sizes.min() >= 3:
            metrics.append("roc_auc")
    return {
        "schema_version": 1,
        "model": {"name": name or "model", "batch": batch},
        "inputs": [{"name": "x", "shape": ["batch", "features"]}],
        "layers": [*layers, {"name": "output", "kind": "linear", "out_features": outputs}],
        "loss": {"kind": loss},
        "optimizer": {"kind": "adamw", "learning_rate": rate},
        "training": {
            "epochs": epochs,
            "seed": 1,
            "metrics": metrics,
            "early_stopping": {"patience": patience},
        },
        "data": data,
    }
