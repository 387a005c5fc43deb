"""What defines a problem besides its rows, and how that becomes the solver's scaling and penalty."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lambdapath._support.types import Floats, Ints
from lambdapath.families import Family
from lambdapath.losses import Sample
from lambdapath.penalties import ElasticNet, PenaltyForm
from lambdapath.solver.scaling import Layout, Scaling

CONSTANT_TOLERANCE = 4e-16  # A column that varies by no more than this share of its mean is constant.
# Squares, and sums of them, must stay well within the range of a double.
MAX_VARIANCE, MIN_VARIANCE, MIN_MEAN = 1e300, 1e-280, 1e-120
MAX_RESPONSE_SQUARE, MIN_RESPONSE_SQUARE = 1e250, 1e-250


@dataclass(frozen=True)
class ColumnRules:
    """How each column of X is penalized and limited, in the column's original units."""

    factor: Floats  # The penalty factor: 0 leaves a column unpenalized, and infinity leaves it out.
    lower: Floats
    upper: Floats
    groups: Ints | None  # Each column's label, which is less than the number of columns.
    group_size: Floats  # The norm of the column's group is multiplied by the square root of this.
    scale: Floats  # The penalty is on the coefficient times this. NaN stands for the column's standard deviation.
    init: Floats | None  # The coefficients to start from, as (outputs, columns).


@dataclass(frozen=True)
class Specification:
    """The model and the algorithm. Each field means what the argument of `fit_path` with the same name does."""

    family: Family
    l1_ratio: float
    penalty: PenaltyForm
    intercept: bool
    scale_y: bool
    standardize_y: bool
    tol: float
    max_iter: int | None
    solver: str
    step: float | None
    warm_start: bool
    trace: bool

    @property
    def fits_intercept(self) -> bool:
        return self.intercept and self.family._has_intercept

    def unit_per_lambda(self, response_sd: float) -> float:
        """Return the size of a coefficient that is comparable with λ = 1, whatever the units of y."""
        return response_sd if self.family._has_unitless_gradient and response_sd > 0 else 1.0

    def l2_ratio(self, response_sd: float) -> float:
        """Return the weight of the ridge term, which `scale_y` divides by the standard deviation of y."""
        return (1 - self.l1_ratio) / (response_sd if self.scale_y and response_sd > 0 else 1.0)


def choose_scaling(sample: Sample, rules: ColumnRules, spec: Specification, describe: Callable[[int], str]) -> Scaling:
    """Choose which columns are fitted, and on what scale. `describe` names a column in a message."""
    means = sample.summary.mean
    deviations = sizes = _standard_deviations(sample, describe)
    centred = spec.intercept or not spec.family._has_intercept
    if not centred:
        sizes = np.hypot(deviations, means)
        deviations = np.where(deviations > 0, deviations, sizes)
    columns = ((sizes > 0) & (rules.factor < np.inf) & (rules.lower < rules.upper)).nonzero()[0]
    scale = np.where(np.isnan(rules.scale), deviations, rules.scale)[columns]
    y_scale, response_sd = _response_scales(sample, spec)
    return Scaling(
        columns=columns,
        centre=means[columns] if centred else np.zeros(len(columns)),
        scale=scale,
        rms=sizes[columns] / scale,
        centred=centred,
        deviations=deviations,
        origin=sample.response.mean if spec.family._is_location and centred else np.zeros(sample.n_outputs),
        y_scale=y_scale,
        response_sd=response_sd,
        layout=Layout.by_column(len(columns) + 1, sample.n_outputs),
    )


def make_penalty(scaling: Scaling, rules: ColumnRules, spec: Specification) -> tuple[ElasticNet, Layout]:
    """Return the penalty on the fitting scale, and the layout of its coefficients.

    That is the scaling's layout, unless it must be reordered to make each group's coefficients adjacent.
    """
    columns, layout = scaling.columns, scaling.layout
    n_outputs = layout.n_outputs

    # The four rows are the penalty factors, the lower and upper limits, and the group sizes.
    rows: Floats = np.empty((4, len(columns) + 1))
    intercept_limit = np.inf if spec.fits_intercept else 0.0
    rows[:, 0] = 0.0, -intercept_limit, intercept_limit, 1.0
    rows[:, 1:] = rules.factor[columns], rules.lower[columns], rules.upper[columns], rules.group_size[columns]
    rows[1:3, 1:] *= scaling.scale
    factor, lower, upper, group_size = rows if n_outputs == 1 else rows.repeat(n_outputs, axis=1)
    if n_outputs > 1:
        lower, upper = lower / scaling.y_scale[layout.output], upper / scaling.y_scale[layout.output]

    group = np.arange(len(layout))
    grouped = False
    outputs_grouped = n_outputs > 1 and spec.family._groups_outputs
    if spec.l1_ratio > 0 and (rules.groups is not None or outputs_grouped):
        labels = np.append(-1, columns if rules.groups is None else rules.groups[columns])[layout.column]
        if not outputs_grouped:
            labels = labels * n_outputs + layout.output
        labels = np.where(factor > 0, labels, labels.max() + 1 + group)  # Unpenalized coefficients stand alone.
        # A group is labelled by its first coordinate, so sorting keeps the intercepts first and moves little else.
        _, firsts, which = np.unique(labels, return_index=True, return_inverse=True)
        group, grouped = firsts[which], len(firsts) < len(group)

    weight = np.sqrt(group_size)
    penalty = ElasticNet(
        l1=spec.l1_ratio * factor * weight,
        l2=spec.l2_ratio(scaling.response_sd) * factor,
        lower=lower,
        upper=upper,
        group=group,
        group_weight=weight,
        grouped=grouped,
    )
    unit = spec.unit_per_lambda(scaling.response_sd)
    if not grouped or (group[1:] >= group[:-1]).all():
        return spec.penalty._applied_to(penalty, unit), layout
    order = group.argsort(kind="stable")
    return spec.penalty._applied_to(penalty.take(order), unit), layout.reordered(order)


def _standard_deviations(sample: Sample, describe: Callable[[int], str]) -> Floats:
    """Return each column's standard deviation, or 0 if the column varies by no more than rounding."""
    variance = sample.summary.variance
    size = np.abs(sample.summary.mean)
    if len(variance) and not (variance.max() < MAX_VARIANCE and variance.min() >= MIN_VARIANCE):
        extreme = ~(variance < MAX_VARIANCE) | ((variance > 0) & (variance < MIN_VARIANCE) & (size < MIN_MEAN))
        if extreme.any():
            raise ValueError(f"X's {describe(int(extreme.argmax()))} is too large or too small to square. Rescale it.")
    deviations = np.sqrt(variance)
    deviations[deviations <= CONSTANT_TOLERANCE * size] = 0.0
    return deviations


def _response_scales(sample: Sample, spec: Specification) -> tuple[Floats, float]:
    """Return `Scaling.y_scale` and `Scaling.response_sd`, which are 1 unless the loss depends on y − η.

    Several responses are all brought to the geometric mean of their standard deviations. A constant one is left alone.
    """
    scales = np.ones(sample.n_outputs)
    if not spec.family._is_location:
        return scales, 1.0
    squares = sample.response.variance
    if not spec.intercept:
        squares = squares + sample.response.mean**2
    if not all(square == 0 or MIN_RESPONSE_SQUARE < square < MAX_RESPONSE_SQUARE for square in squares.tolist()):
        raise ValueError("y is too large or too small to square. Rescale it.")
    if sample.n_outputs == 1:
        return scales, squares.item() ** 0.5
    varying = squares > (CONSTANT_TOLERANCE * sample.response.mean) ** 2
    if spec.standardize_y and np.count_nonzero(varying) > 1:
        logs = np.log(squares[varying]) / 2
        scales[varying] = np.exp(logs - logs.mean())
    return scales, float((squares / scales**2).sum() / sample.n_outputs) ** 0.5
