"""Estimators for scikit-learn, which train the spec that `--init` would write for their data."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

import numpy as np

from dslc import api
from dslc.starter.choices import Choices
from dslc.starter.tables import starter_spec
from dslc_runtime.engine import Array
from dslc_runtime.errors import DslcError

try:
    import pandas as pd
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils import check_array, check_consistent_length, check_random_state
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError:
    raise ImportError("dslc.sklearn needs other packages: pip install 'dslc[sklearn]'") from None

__all__ = ["Classifier", "Regressor"]

_TARGET = "@target"


class _Estimator(BaseEstimator):  # type: ignore[misc]
    """`X` is an array, in which NaN is a gap, or a data frame with any columns that a table has.

    `overrides` change the spec, as `--set` does. Once fitted, `spec_` is the spec without them,
    `model_` is its `dslc.Model`, and `result_` is what the run gave.
    """

    def __init__(
        self,
        *,
        overrides: Sequence[str] = (),
        backend: str = "cpu",
        threads: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.overrides = overrides
        self.backend = backend
        self.threads = threads
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _fit(self, X: Any, target: Array, is_classes: bool) -> None:
        check_consistent_length(X, target)
        table = self._table(X, reset=True)
        if len(table) < 2:
            raise ValueError("1 sample is too few to learn from")
        # The caller has chosen these features, so none is dropped for looking like an id.
        numbers = table.select_dtypes("number").dropna(axis=1, how="all")
        choices = Choices(column_types=dict.fromkeys(numbers, "number"), is_classes=is_classes)
        table[_TARGET] = target
        with _as_value_errors():
            spec = starter_spec(table, type(self).__name__.lower(), _TARGET, choices)
            spec["training"]["seed"] = int(check_random_state(self.random_state).randint(2**31))
            options: dict[str, Any] = {"backend": self.backend, "threads": self.threads}
            model = api.load(spec, overrides=self.overrides, **options)
            self.result_ = model.fit(table)
        self.spec_, self.model_ = spec, model

    def _output(self, X: Any) -> Array:
        check_is_fitted(self, "model_")
        with _as_value_errors():
            return self.model_.predict(self._table(X, reset=False))

    def _table(self, X: Any, reset: bool) -> Any:
        """A frame of its own, whose columns have the names that they had in `fit`."""
        if isinstance(X, pd.DataFrame):
            validate_data(self, X, reset=reset, skip_check_array=True)
            table = X.reset_index(drop=True)
        else:
            checks = {"dtype": np.float64, "ensure_all_finite": "allow-nan"}
            table = pd.DataFrame(validate_data(self, X, reset=reset, **checks))
        places = [f"x{place}" for place in range(self.n_features_in_)]
        return table.set_axis(getattr(self, "feature_names_in_", places), axis=1)


class Classifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    __doc__ = _Estimator.__doc__

    def fit(self, X: Any, y: Any) -> Self:
        y = validate_data(self, y=y)
        check_classification_targets(y)
        classes, codes = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise ValueError("y has only one class; a classifier needs two or more")
        self._fit(X, codes, is_classes=True)
        self.classes_ = classes
        return self

    def predict_proba(self, X: Any) -> Array:
        logits = self._output(X)
        odds = np.exp(logits - logits.max(1, keepdims=True))
        return np.asarray(odds / odds.sum(1, keepdims=True))

    def predict(self, X: Any) -> Array:
        likeliest = self.predict_proba(X).argmax(1)
        return np.asarray(self.classes_[likeliest])


class Regressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    __doc__ = _Estimator.__doc__

    def fit(self, X: Any, y: Any) -> Self:
        y = check_array(validate_data(self, y=y, y_numeric=True), ensure_2d=False, dtype=np.float64)
        self._fit(X, y, is_classes=False)
        return self

    def predict(self, X: Any) -> Array:
        return self._output(X).reshape(-1)


@contextmanager
def _as_value_errors() -> Iterator[None]:
    """As scikit-learn's tools expect of data or settings that are refused."""
    try:
        yield
    except DslcError as error:
        raise ValueError(str(error)) from error
