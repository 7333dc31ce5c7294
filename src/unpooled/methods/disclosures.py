"""A run's whole guarantee: the method's, and what agreeing on the data discloses."""

from unpooled.data.merging import Draft
from unpooled.errors import listing
from unpooled.methods.base import Guarantee, Method


def whole_guarantee(method: Method, draft: Draft | None) -> Guarantee:
    """Before the data is agreed there is no draft, and all that might be disclosed is listed."""
    guarantee = method.guarantee()
    owners, serving = set(method.owners), set(method.serving)
    sums, by_all, by_leader = _sums(draft), _seen_by_all(draft), _seen_by_leader(method, draft)
    two_sided = method.two_sided(method.graph_for_all().quorum)
    for name in method.parties:
        seen = guarantee.reveals.setdefault(name, [])
        seen.append("row counts" if name in serving else "row counts, as a total over all owners")
        seen += by_all + sums
        if name == method.leader:
            seen += by_leader
        if name in owners and two_sided:
            parts = "row count and part of those statistics" if sums else "row count"
            seen.append(f"the other owner's {parts}, worked out from a sum over two")
        if draft and draft.thin_columns:
            seen.append(thin_columns_warning(draft))
    return guarantee


def thin_columns_warning(draft: Draft) -> str:
    return (
        f"the means and variances of {listing(map(repr, draft.thin_columns))} come from only one "
        "or two owners, who can work out each other's"
    )


def _sums(draft: Draft | None) -> list[str]:
    sums = []
    if not draft or any(feature.is_measured for feature in draft.schema.features):
        sums.append("column means and variances")
    if not draft or draft.measures_label:
        sums.append("the label's mean and variance" + ("" if draft else ", for regression"))
    if not draft or draft.counts_classes:
        sums.append("the rows in each class" + ("" if draft else ", for balanced class weights"))
    return sums


def _seen_by_all(draft: Draft | None) -> list[str]:
    seen = [
        "the shape of a row" if draft and draft.schema.array_shape else "column names and types"
    ]
    if not draft or draft.open_columns:
        seen.append("the common categories of undeclared columns")
    if not draft or draft.open_classes:
        seen.append("the classes")
    return seen


def _seen_by_leader(method: Method, draft: Draft | None) -> list[str]:
    seen = []
    if not draft or not draft.schema.array_shape:
        seen.append("each owner's column names and types, and which of its columns are empty")
    if not draft or draft.schema.array_shape:
        seen.append("for sparse files, each owner's highest column number")
    if not draft or any(feature.is_measured for feature in draft.schema.features):
        seen.append("the number of missing values in each of those columns, over all owners")
    if not draft or draft.open_columns:
        seen.append(f"which categories have {method.job.data.rare} or more rows at each owner")
    if not draft or draft.open_classes:
        seen.append("which classes each owner has, however rare")
    if method.job.data.task is None:
        seen.append("whether each owner's labels look like classes or like a quantity")
    return seen
