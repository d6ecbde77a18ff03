"""Checking and converting what the estimators are given."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from dermtail.data.arrays import Floats, Ints
from dermtail.data.names import name_key
from dermtail.errors import DermtailError, listing
from dermtail.fusion.costs import Costs, align_costs, load_costs
from dermtail.fusion.pooling import row_slices
from dermtail.predictions.columns import sum_tolerance

Cost = str | Path | pd.DataFrame | ArrayLike


def by_name(frame: pd.DataFrame, classes: list[str], members: list[str] | None) -> tuple[Floats, list[str] | None]:
    """A data frame's values, member by member and class by class, and its members' names.

    A column is named ``class``, ``member_class`` or ``(member, class)``. Numbered columns stay where they are.
    """
    if pd.api.types.is_integer_dtype(frame.columns):
        return frame.to_numpy(), members
    keys = [name_key(name) for name in classes]
    pattern = re.compile(rf"(|.*?[\W_])({'|'.join(map(re.escape, keys))})")
    places: dict[tuple[str, str], int] = {}
    for at, column in enumerate(frame.columns):
        if not (
            match := pattern.fullmatch(
                name_key("_".join(map(str, column)) if isinstance(column, tuple) else str(column))
            )
        ):
            raise DermtailError(
                f"X has the column {column!r}, which ends in none of the classes ({listing(classes)}). "
                "Name the columns after the classes, or give an array."
            )
        member = match[1]
        while (member, match[2]) in places:  # Tables side by side repeat the class names.
            member += "'"
        places[member, match[2]] = at
    members = members or list(dict.fromkeys(member for member, _ in places))
    wanted = [(member, key) for member in members for key in keys]
    if odd := set(wanted) ^ set(places):
        raise DermtailError(
            f"X must have a column for each member and class. Check {listing(sorted(map(''.join, odd)))}."
        )
    return frame.to_numpy()[:, [places[each] for each in wanted]], members


def numbered(groups: ArrayLike) -> Ints:
    """A missing group is a group of its own."""
    numbers = pd.factorize(np.asarray(groups))[0]
    return np.where(numbers < 0, len(numbers) + np.arange(len(numbers)), numbers)


def targets(y: NDArray[Any], classes: NDArray[Any]) -> tuple[Ints, NDArray[Any]]:
    """Each label's position on the class axis, and the label that stands for each position."""
    if not pd.Index(classes).is_unique or len(classes) < 2:
        raise DermtailError(f"The classes are {listing(classes)}. There must be at least two, each named once.")
    targets = pd.Index(classes).get_indexer(pd.Index(y))
    if (targets >= 0).all():
        return targets, classes
    # cross_val_predict replaces labels by their sorted positions, which are clear only if the classes are sorted.
    if y.dtype.kind in "iu" and classes.dtype.kind in "OU" and np.isin(y, np.arange(len(classes))).all():
        if (classes == np.sort(classes)).all():
            return y, np.arange(len(classes))
        raise DermtailError("y holds numbers, and the classes are names out of order. Give y as names, or sort them.")
    raise DermtailError(f"y holds {listing(np.unique(y[targets < 0]))}, and the classes are {listing(classes)}.")


def as_members(X: ArrayLike, n_classes: int) -> Floats:
    members = np.asarray(X)
    if members.ndim == 2 and members.shape[1] % n_classes == 0:
        members = members.reshape(len(members), -1, n_classes)
    if members.ndim != 3 or members.shape[2] != n_classes or not members.shape[1]:
        raise DermtailError(
            f"X has the shape {members.shape}, and must be [row, member, class] with {n_classes} classes. "
            "If y lacks a class, name them all with classes=[...]."
        )
    members = members if members.dtype.kind == "f" else members.astype(float)
    ones, tolerance = np.ones(n_classes, members.dtype), sum_tolerance(n_classes)
    for rows in row_slices(members):
        piece = members[rows]
        # Read in the order of storage, which may be member by member.
        flat = (piece if piece.strides[0] > piece.strides[1] else piece.swapaxes(0, 1)).reshape(-1, n_classes)
        sums = flat @ ones
        if not (flat.min() >= 0 and sums.min() >= 1 - tolerance and sums.max() <= 1 + tolerance):
            row, member = np.argwhere(~((piece.min(axis=2) >= 0) & (abs(piece.sum(axis=2) - 1) < tolerance)))[0]
            raise DermtailError(
                f"X, row {rows.start + row}, member {member}: {piece[row, member]} are not probabilities. "
                "Apply a softmax to logits, and remove any NaN."
            )
    return members


def as_costs(cost: Cost, classes: list[str]) -> Costs:
    if isinstance(cost, str | Path):
        return load_costs(cost, classes)
    values = np.asarray(cost, dtype=float)
    side, top = (list(map(str, axis)) for axis in cost.axes) if isinstance(cost, pd.DataFrame) else (classes, classes)
    if values.shape != (len(side), len(top)) or not np.isfinite(values).all():
        raise DermtailError(f"The cost must hold {len(side)} × {len(top)} finite numbers; its shape is {values.shape}.")
    return align_costs("the cost table", side, top, values, classes)
