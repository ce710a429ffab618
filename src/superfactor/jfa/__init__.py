"""The two papers: a mixture, its statistics, factor analysis with one EM, and superfactors."""

from superfactor.jfa.loadings import Subspace

__all__ = ["Subspace"]
