"""Batched linear algebra, arranged so that nearly all of the work is matrix products."""

from collections.abc import Callable
from functools import cache

import numpy as np

from superfactor.data import Floats, Integers
from superfactor.data.arrays import broadcast_group_sums, label_runs

#: Conjugate gradients stop when the residual has shrunk by this factor.
TOLERANCE = 1e-3

type Operator = Callable[[Floats], Floats]
#: Maps row indices and their group indices to the matrix product and its preconditioner.
type OperatorFactory = Callable[[Integers, Integers], tuple[Operator, Operator]]


def solve_conjugate_gradients(
    build_operators: OperatorFactory, rhs: Floats, group_indices: Integers
) -> Floats:
    """Solve `multiply(x) = rhs` for every row at once, where each row has its own matrix.

    Rows with equal `group_indices` form one system. A system leaves the batch when its residual is
    small, so solutions are independent and converged systems cost no further work.
    """

    def compute_dot(left: Floats, right: Floats) -> Floats:
        products: Floats = np.einsum("ij,ij->i", left, right)[:, None]
        return broadcast_group_sums(products, group_indices)

    solution, residual, rows = np.zeros_like(rhs), rhs.copy(), np.arange(len(rhs))
    multiply, precondition = build_operators(rows, group_indices)
    direction = precondition(residual)
    error = compute_dot(residual, direction)
    max_error = np.maximum(TOLERANCE**2 * error, 1e-24)
    # Exact arithmetic needs one step per unknown at most; rounding may need more.
    for _ in range(10 * rhs.shape[1]):
        active = (error > max_error)[:, 0]
        if not active.any():
            break
        if not active.all():
            rows, group_indices = rows[active], label_runs(group_indices[active])
            residual, direction = residual[active], direction[active]
            error, max_error = error[active], max_error[active]
            multiply, precondition = build_operators(rows, group_indices)
        product = multiply(direction)
        step = error / compute_dot(direction, product)
        solution[rows] += step * direction
        residual -= step * product
        preconditioned = precondition(residual)
        error, previous = compute_dot(residual, preconditioned), error
        direction *= error / previous
        direction += preconditioned
    return solution


def compute_inverse_factor(matrices: Floats) -> Floats:
    """Return the lower-triangular M with M' M = A^-1, for a batch of positive definite A.

    M is the inverse of A's Cholesky factor. Halving the matrices recursively turns the work into
    batched products, which beat LAPACK at these sizes and let other threads run meanwhile.
    Only the lower triangle of A is read.
    """
    factor = np.zeros_like(matrices)
    _fill_inverse_factor(matrices, factor)
    return factor


def _fill_inverse_factor(matrices: Floats, factor: Floats) -> None:
    size = matrices.shape[-1]
    if size <= 10:
        factor[:] = np.tril(np.linalg.inv(np.linalg.cholesky(matrices)))
        return
    top, bottom = slice(size // 2), slice(size // 2, size)
    first, second = factor[:, top, top], factor[:, bottom, bottom]
    _fill_inverse_factor(matrices[:, top, top], first)
    below = matrices[:, bottom, top] @ first.mT
    _fill_inverse_factor(matrices[:, bottom, bottom] - below @ below.mT, second)
    np.matmul(second, -(below @ first), out=factor[:, bottom, top])


@cache
def _get_triangle_indices(size: int) -> tuple[Integers, Integers]:
    """Return the lower triangle's flat indices, and each element's index in that triangle."""
    rows, columns = np.tril_indices(size)
    packed_indices = np.empty((size, size), np.intp)
    packed_indices[rows, columns] = packed_indices[columns, rows] = np.arange(len(rows))
    return rows * size + columns, packed_indices


def pack_symmetric(symmetric: Floats) -> Floats:
    """Return one triangle of each matrix, which halves the cost of products with it."""
    flat = symmetric.reshape(len(symmetric), -1)
    return flat.take(_get_triangle_indices(symmetric.shape[-1])[0], axis=1, mode="wrap")


def unpack_symmetric(triangles: Floats, size: int) -> Floats:
    return triangles.take(_get_triangle_indices(size)[1], axis=-1, mode="wrap")
