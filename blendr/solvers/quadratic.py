"""Exact minimizers of x'Hx / 2 + g'x under the blenders' constraints, by reduction to non-negative least squares.

In every function, `hessian` (H) has shape (variable_count, variable_count), and `gradient` (g) and the solution
have shape (variable_count,).
"""

import numpy as np
from scipy.optimize import nnls

from blendr.typing import FloatArray

MIN_EIGENVALUE = 1e-11  # keeps the problem solvable if members are duplicates
MIN_RELATIVE_WEIGHT = 1e-10


def solve_simplex_qp(hessian: FloatArray, gradient: FloatArray) -> FloatArray:
    """Minimize the quadratic subject to x >= 0 and sum(x) = 1."""
    matrix, offset = _factor_quadratic(hessian, gradient)
    # On the simplex, Ax + t = (A + t1')x is homogeneous in x. The sum constraint can therefore be one more
    # least-squares row, and rescaling that solution gives the exact one.
    matrix = matrix + offset[:, None]
    matrix /= np.linalg.norm(matrix, axis=0).min() or 1.0
    augmented_matrix = np.vstack([matrix, np.ones(len(offset))])
    augmented_target = np.append(np.zeros(len(offset)), 1)
    solution = _solve_scaled_nnls(augmented_matrix, augmented_target)
    solution[solution < MIN_RELATIVE_WEIGHT * solution.max()] = 0
    solution /= solution.sum()
    return solution


def solve_simplex_step(center: FloatArray, hessian: FloatArray, gradient: FloatArray) -> FloatArray:
    """Minimize the quadratic with the last variables fixed at `center`, and the others on the simplex."""
    weight_count = len(gradient) - len(center)
    weight_gradient = gradient[:weight_count] + hessian[:weight_count, weight_count:] @ center
    weights = solve_simplex_qp(hessian[:weight_count, :weight_count], weight_gradient)
    return np.append(weights, center)


def solve_nonnegative_qp(hessian: FloatArray, gradient: FloatArray) -> FloatArray:
    """Minimize the quadratic subject to x >= 0."""
    matrix, offset = _factor_quadratic(hessian, gradient)
    return _solve_scaled_nnls(matrix, -offset)


def solve_lasso_qp(hessian: FloatArray, gradient: FloatArray, penalties: FloatArray) -> FloatArray:
    """Minimize the quadratic plus `penalties @ abs(x)`.

    Solves within one orthant, and flips the sign of each zero variable that violates the optimality conditions.
    """
    signs = np.where(gradient > 0, -1.0, 1.0)
    for _ in range(len(signs) + 1):
        solution: FloatArray = signs * solve_nonnegative_qp(
            hessian * np.outer(signs, signs), gradient * signs + penalties
        )
        signed_gradient = signs * (hessian @ solution + gradient)
        violation_mask = (solution == 0) & (signed_gradient > penalties * (1 + 1e-6))
        if not violation_mask.any():
            break
        signs[violation_mask] *= -1
    return solution


def _factor_quadratic(hessian: FloatArray, gradient: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return A and t such that the quadratic equals |Ax + t|^2 / 2 plus a constant."""
    scale = np.sqrt(np.maximum(hessian.diagonal(), 0))
    scale = np.maximum(scale, 1e-12 * scale.max()) if scale.any() else np.ones(len(scale))
    eigenvalues, eigenvectors = np.linalg.eigh(hessian / scale / scale[:, None])
    singular_values = np.sqrt(np.maximum(eigenvalues, MIN_EIGENVALUE))
    matrix = singular_values[:, None] * eigenvectors.T * scale
    offset = eigenvectors.T @ (gradient / scale) / singular_values
    return matrix, offset


def _solve_scaled_nnls(matrix: FloatArray, target: FloatArray) -> FloatArray:
    """Minimize |matrix @ x - target| subject to x >= 0, with the columns scaled to unit norm."""
    column_norms = np.linalg.norm(matrix, axis=0)
    scaled_solution, _ = nnls(matrix / column_norms, target, maxiter=30 * len(column_norms))
    solution: FloatArray = scaled_solution / column_norms
    return solution
