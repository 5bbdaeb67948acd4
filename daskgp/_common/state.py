"""The versioned state that pickle, joblib and skops save.

A state holds the parameters, the public fitted attributes and a dictionary of plain
values from which the estimator rebuilds the rest. It names none of our private
classes, so those can change without breaking saved models.
"""

from typing import Any

from sklearn.base import BaseEstimator


class SavedState(BaseEstimator):
    """Base of the estimators: fitted as a whole or not at all, and saved by version."""

    _FORMAT: int  # That of the states that the estimator saves.
    # Private attributes that ``_restore`` rebuilds, and that are never saved.
    _derived: tuple[str, ...] = ()
    # Fitted attributes that one fit may have and the next lack.
    _optional: tuple[str, ...] = ("n_features_in_", "feature_names_in_")

    def _essentials(self) -> dict[str, Any]:
        """Return what ``_restore`` needs besides the public attributes."""
        return {}

    def _restore(self, essentials: dict[str, Any]) -> None:
        """Rebuild the derived attributes of a fitted model."""

    def _update(self, fitted: dict[str, Any]) -> None:
        """Set fitted attributes in one step, which no interrupt can split."""
        self.__dict__ = {**vars(self), **fitted}

    def _commit(self, fitted: dict[str, Any]) -> None:
        """As ``_update``, and drop those of an earlier fit that this one lacks."""
        kept = {k: v for k, v in vars(self).items() if k not in self._optional}
        self.__dict__ = kept | fitted

    def __getstate__(self) -> dict[str, Any]:
        attributes = {k: v for k, v in vars(self).items() if k not in self._derived}
        is_fitted = len(attributes) < len(vars(self))
        return {
            "daskgp_format": self._FORMAT,
            "attributes": attributes,
            "essentials": self._essentials() if is_fitted else None,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["daskgp_format"] > self._FORMAT:
            raise ValueError(
                f"This model was saved in format {state['daskgp_format']}, and this "
                f"daskgp reads formats up to {self._FORMAT}. Upgrade daskgp to open it."
            )
        # Parameters added since the model was saved take their defaults.
        self.__dict__ = {**vars(_defaults(type(self))), **state["attributes"]}
        if state["essentials"] is not None:
            self._restore(state["essentials"])


def _defaults(cls: type) -> Any:
    """Return a default instance of the daskgp estimator that ``cls`` derives from."""
    return next(base for base in cls.__mro__ if SavedState in base.__bases__)()
