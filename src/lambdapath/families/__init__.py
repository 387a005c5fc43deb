"""The families: losses and their derivatives in the linear predictor η. They see y, and never X.

`losses/` joins a family to a design, which gives the loss in the coefficients that the solver needs.
"""

from lambdapath.families.base import Dispersion, Family, FitTotals, Likelihood, Outcome, RowWeights
from lambdapath.families.classification import Binomial, Multinomial
from lambdapath.families.cox import Cox
from lambdapath.families.fine_gray import FineGray
from lambdapath.families.negative_binomial import NegativeBinomial
from lambdapath.families.ordinal import Ordinal
from lambdapath.families.pilot import Pilot, PilotFit
from lambdapath.families.regression import Gamma, Gaussian, Poisson
from lambdapath.families.robust import Huber, Quantile
from lambdapath.families.tweedie import Tweedie

BUILT_IN: dict[str, type[Family]] = {
    family.name: family
    for family in (
        Gaussian,
        Huber,
        Quantile,
        Binomial,
        Poisson,
        Gamma,
        Tweedie,
        NegativeBinomial,
        Multinomial,
        Ordinal,
        Cox,
        FineGray,
    )
}

__all__ = [
    "BUILT_IN",
    "Binomial",
    "Cox",
    "Dispersion",
    "Family",
    "FineGray",
    "FitTotals",
    "Gamma",
    "Gaussian",
    "Huber",
    "Likelihood",
    "Multinomial",
    "NegativeBinomial",
    "Ordinal",
    "Outcome",
    "Pilot",
    "PilotFit",
    "Poisson",
    "Quantile",
    "RowWeights",
    "Tweedie",
]
