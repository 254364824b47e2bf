"""Plant members made on shuffled folds, with no fold column, where groups, time or duplicate rows forbid such folds.

python -m benchmarks.blending.audit_folds [--seed SEED]
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import lightgbm
import numpy as np
import pandas as pd
from sklearn.model_selection import KFold

import blendr
from benchmarks.blending.audit import TOLERANCE
from benchmarks.common.contests import DATA_DIRECTORY
from blendr.typing import FloatArray, IntArray

# Each booster is (round count, leaf count).
SOUND_BOOSTERS = ((40, 4), (60, 10), (100, 31), (80, 6))
SHUFFLED_BOOSTERS = ((50, 4), (60, 12), (100, 31))
PEER_COUNTS = (2, 4)
# The fraction of the train rows to repeat, by competition.
COPY_FRACTIONS = {"chem97_groups": 0, "bike_time": 0, "abalone": 0.3, "lending_club": 1}


def create_workspace(name: str, directory: Path, seed: int) -> tuple[blendr.Workspace, FloatArray]:
    """Return an RMSE workspace and its test labels. An RMSLE target is replaced by its logarithm."""
    source = DATA_DIRECTORY / "competitions" / name
    task = json.loads((source / "task.json").read_text())
    train, test, solution = (pd.read_csv(source / f"{stem}.csv") for stem in ("train", "test", "solution"))
    train = pd.concat([train, train.sample(frac=COPY_FRACTIONS[name], random_state=seed)])
    target, transform = task["target"], np.log1p if task["metric"] == "rmsle" else np.asarray
    train[target] = transform(train[target])
    for stem, table in (("train", train), ("test", test)):
        table.drop(columns=task["id"]).to_csv(directory / f"{stem}.csv", index=False)
    splitting = {key: task[key] for key in ("group", "time") if key in task}
    workspace = blendr.init(directory, "rmse", target=target, root=directory, **splitting)
    return workspace, transform(solution[target].to_numpy())


def cross_validate(
    workspace: blendr.Workspace, booster: tuple[int, int], splits: list[tuple[IntArray, IntArray]], seed: int
) -> tuple[FloatArray, FloatArray]:
    """Return LightGBM's OOF predictions, and its test predictions averaged over the splits."""
    table = pd.concat([workspace.X, workspace.X_test])
    columns = [column if column.dtype.kind in "if" else pd.factorize(column, True)[0] for _, column in table.items()]
    features, test_features = np.split(np.column_stack(columns).astype(np.float64), [len(workspace.y)])
    parameters = {"num_leaves": booster[1], "feature_fraction": 0.8, "seed": seed, "verbosity": -1, "num_threads": 1}
    oof, test = np.full(len(features), np.nan), np.zeros(len(test_features))
    for train_indices, validation_indices in splits:
        dataset = lightgbm.Dataset(features[train_indices], workspace.y[train_indices])
        model = lightgbm.train(parameters, dataset, booster[0])
        oof[validation_indices] = model.predict(features[validation_indices], num_threads=1)
        test += model.predict(test_features, num_threads=1) / len(splits)
    return oof, test


def evaluate_competition(name: str, directory: Path, seed: int) -> Iterator[dict[str, object]]:
    """Yield the relative rise in test error, and fall in the error shown, that each planted member causes."""
    workspace, test_target = create_workspace(name, directory, seed)

    def compute_errors() -> tuple[FloatArray, dict[str, str]]:
        blend = workspace.blend()
        test_error = np.sqrt(np.mean((workspace.store.load(blend.name).test.ravel() - test_target) ** 2))
        return np.array([test_error, blend.score]), blend.left_out

    splits = list(KFold(5, shuffle=True, random_state=seed).split(workspace.y))
    planted = {booster: cross_validate(workspace, booster, splits, seed) for booster in SHUFFLED_BOOSTERS}
    for peer_count, booster in enumerate(SOUND_BOOSTERS, 1):
        workspace.add(f"sound_{peer_count}", *cross_validate(workspace, booster, list(workspace.folds), seed))
        if peer_count not in PEER_COUNTS:
            continue
        clean_errors, _ = compute_errors()
        for (_, leaf_count), predictions in planted.items():
            workspace.add("planted", *predictions, force=True)
            errors, left_out = compute_errors()
            test_change, shown_change = errors / clean_errors - 1
            case = {"competition": name, "peers": peer_count, "leaves": leaf_count, "left out": ", ".join(left_out)}
            yield case | {"test": test_change, "shown": shown_change}
        workspace.remove(["planted"], force=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    arguments, cases = parser.parse_args(), []
    for competition_name in COPY_FRACTIONS:
        with TemporaryDirectory() as temporary_directory:
            cases += evaluate_competition(competition_name, Path(temporary_directory), arguments.seed)
    results = pd.DataFrame(cases)
    print(results.round(3).to_string())
    print(f"Within 1%: {((results.test <= TOLERANCE) & (results.shown >= -TOLERANCE)).sum()} of {len(results)} cases")
