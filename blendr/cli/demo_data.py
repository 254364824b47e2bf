"""The synthetic competition of `blendr demo`."""

from pathlib import Path

import numpy as np
import pandas as pd

TRAIN_ROW_COUNT = TEST_ROW_COUNT = 5000
DISTRICT_COUNT = 60


def generate_rents(row_count: int, seed: int) -> pd.DataFrame:
    """Return made-up apartments and their rents per square meter.

    The target has smooth effects, which suit nets and kernels, and thresholds, which suit trees. No model suits both.
    """
    rng = np.random.default_rng(seed)
    east, north = rng.normal(0, 4, size=(2, row_count))
    area = rng.lognormal(4.1, 0.35, row_count)
    floor, year_built = rng.integers(12, size=row_count), rng.integers(1900, 2025, size=row_count)
    has_elevator = rng.random(row_count) < 0.5
    district_indices = rng.integers(DISTRICT_COUNT, size=row_count)

    location_premium = 5 * np.exp(-np.hypot(east, north) / 4) + 1.5 * np.sin((east + north) / 2)
    district_premium = rng.normal(0, 0.7, DISTRICT_COUNT)[district_indices]
    period_premium = np.array([1.5, -1.0, 0.5, -1.5, 0.0, 2.0])[np.digitize(year_built, [1919, 1935, 1950, 1978, 2010])]
    floor_premium = np.where(has_elevator, 0.1 * floor, -1.5 * (floor > 3))
    zone_premium = 2.5 * ((east > 1) & (north < -2)) - 2.5 * ((east < -3) & (north > 0))
    size_premium = 2.5 * ((area < 50) & (year_built > 1960))
    premiums = [location_premium, district_premium, period_premium, floor_premium, zone_premium, size_premium]
    rent = 12 + np.sum(premiums, axis=0) + rng.normal(0, 0.5, row_count)
    columns = {
        "east_km": east.round(2),
        "north_km": north.round(2),
        "area": area.round(1),
        "floor": floor,
        "year_built": year_built,
        "elevator": np.where(has_elevator, "yes", "no"),
        "district": [f"d{index}" for index in district_indices],
        "rent": rent.round(2),
    }
    return pd.DataFrame(columns).rename_axis("id")


def write_competition(directory: Path, seed: int = 0) -> pd.Series:
    """Write the train, test and sample submission files, and return the test labels."""
    table = generate_rents(TRAIN_ROW_COUNT + TEST_ROW_COUNT, seed)
    train, test = table[:TRAIN_ROW_COUNT], table[TRAIN_ROW_COUNT:]
    directory.mkdir(parents=True)
    train.to_csv(directory / "train.csv")
    test.drop(columns="rent").to_csv(directory / "test.csv")
    test[[]].assign(rent=0).to_csv(directory / "sample_submission.csv")
    return test["rent"]
