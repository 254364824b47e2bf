"""Synthetic members of unequal quality. They come in families that share part of their error, as real ones do."""

import numpy as np
from scipy import special

FAMILY_COUNT = 8


def make_members(
    kind: str, row_count: int, member_count: int, class_count: int = 7, seed: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Float32 rows x members [x classes], and the target. `kind` is binary, multiclass, regression or ordinal."""
    rng = np.random.default_rng(seed)
    shape = (row_count, class_count) if kind == "multiclass" else (row_count,)
    signal = 1.5 * rng.standard_normal(shape, dtype=np.float32)
    families = 0.4 * rng.standard_normal((FAMILY_COUNT, *shape), dtype=np.float32)
    link = {
        "binary": lambda z: special.expit(z - 1),
        "multiclass": lambda z: special.softmax(z, axis=1),
        "regression": lambda z: 20 + z,
        "ordinal": lambda z: 3 + z / 2,
    }[kind]
    oof = np.empty((row_count, member_count, *shape[1:]), np.float32)
    for offset in range(0, member_count, 16):  # 16 at a time fill whole cache lines
        noises = [
            rng.uniform(0.2, 1.2) * rng.standard_normal(shape, dtype=np.float32) for _ in oof[0, offset : offset + 16]
        ]
        predictions = [
            link(signal + families[(offset + index) % FAMILY_COUNT] + noise) for index, noise in enumerate(noises)
        ]
        oof[:, offset : offset + 16] = np.stack(predictions, axis=1)
    if kind == "multiclass":
        return oof, (signal + rng.gumbel(size=shape)).argmax(axis=1)
    if kind == "binary":
        return oof, (rng.random(row_count) < link(signal)).astype(int)
    y = link(signal + rng.normal(size=row_count))
    return oof, np.clip(np.rint(y), 1, 5).astype(int) if kind == "ordinal" else y
