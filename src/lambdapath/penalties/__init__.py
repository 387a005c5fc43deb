"""Penalties, and the certificates that measure a point against their optimality conditions.

A penalty sees coefficients and gradients, and never the rows of X.
"""

from lambdapath.penalties.base import Certificate, Penalty
from lambdapath.penalties.concave import MCP, SCAD, ConcaveCertificate, FoldedConcave
from lambdapath.penalties.elastic_net import ElasticNet, ElasticNetCertificate
from lambdapath.penalties.forms import PenaltyForm
from lambdapath.penalties.sparse_group import SparseGroup, SparseGroupLasso

FORMS: dict[str, type[PenaltyForm]] = {form.name: form for form in (PenaltyForm, MCP, SCAD, SparseGroup)}

__all__ = [
    "FORMS",
    "MCP",
    "SCAD",
    "Certificate",
    "ConcaveCertificate",
    "ElasticNet",
    "ElasticNetCertificate",
    "FoldedConcave",
    "Penalty",
    "PenaltyForm",
    "SparseGroup",
    "SparseGroupLasso",
]
