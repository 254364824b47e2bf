"""Compare the gain shown for the default blend with its gain on test rows, on eight quickly trained members.

python -m benchmarks.blending.fold_averaging DIRECTORY [NAME...]

Workspaces that are already in DIRECTORY are reused.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import blendr
from benchmarks.common.contests import Contest, load_contests
from blendr.blending import Blend
from blendr.models import ExtraTrees, LightGBM, Linear, RandomForest, XGBoost
from blendr.store import Member
from blendr.workspace import Workspace

DEFAULT_NAMES = [
    "abalone", "california_housing", "chem97_groups", "credit_default", "dry_bean", "lending_club", "online_shoppers",
    "wine_quality",
]  # fmt: skip
BOOSTER_PARAMS = {"learning_rate": 0.15, "n_estimators": 60, "early_stopping_rounds": 0}
MODELS = {
    "l1": LightGBM(num_leaves=8, **BOOSTER_PARAMS),
    "l2": LightGBM(num_leaves=31, feature_fraction=0.6, **BOOSTER_PARAMS),
    "l3": LightGBM(num_leaves=48, extra_trees=True, **BOOSTER_PARAMS),
    "l4": LightGBM(num_leaves=16, feature_fraction=0.4, **BOOSTER_PARAMS),
    "x1": XGBoost(max_depth=5, **BOOSTER_PARAMS),
    "et": ExtraTrees(n_estimators=15, min_samples_leaf=4, max_features=0.4),
    "rf": RandomForest(n_estimators=10, min_samples_leaf=6, max_features=0.3),
    "lin": Linear(),
}


def open_workspace(contest: Contest, directory: Path) -> Workspace:
    if (directory / "blendr.toml").exists():
        return blendr.open(directory)
    directory.mkdir(parents=True, exist_ok=True)
    workspace = blendr.init(contest.directory, contest.metric, root=directory, folds=5, **contest.init_options)
    for name, model in MODELS.items():
        workspace.train(name, model)
    return workspace


def predict_with_oof_weights(workspace: Workspace, blend: Blend) -> Member:
    """Return the blend's member with the test predictions of the weights that were fitted to the OOF loss."""
    blender = blend.blender
    blender.fitted_blend_ = blender.fitted_blend_.oof_fit
    test = blender.combine({name: workspace.load(name).test for name in blend.weights.index})
    return replace(blend.member, arrays=blend.member.arrays | {"test": test, "test_answers": blender.rule_(test)})


def format_row(contest: Contest, workspace: Workspace) -> str:
    baseline = workspace.blend(method="best", refine=True)
    blend = workspace.blend()
    sources = (baseline, blend, predict_with_oof_weights(workspace, blend))
    baseline_error, *errors = (contest.compute_error(workspace.submit(source)) for source in sources)
    test_gains = [f"{100 * (1 - error / baseline_error):.2f}" for error in errors]
    shown = f"{blend.gain:.2f} ({blend.low:.2f} to {blend.high:.2f})"
    return f"| {' | '.join([contest.name, contest.metric, f'{blend.oof_gain:.2f}', shown, *test_gains])} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("names", nargs="*", default=DEFAULT_NAMES)
    options = parser.parse_args()
    print("| competition | metric | OOF gain | gain shown | test gain | test gain of the OOF weights |")
    print("| --- | --- | --- | --- | --- | --- |")
    for contest in load_contests(options.names):
        print(format_row(contest, open_workspace(contest, options.directory / contest.name)), flush=True)


if __name__ == "__main__":
    main()
