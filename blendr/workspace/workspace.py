"""`Workspace`, the facade that scripts and commands use. Each method delegates to one function."""

from __future__ import annotations

import builtins
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, TypeAlias, Unpack, overload

from blendr.competition.settings import Settings, find_root
from blendr.store import Member, Store
from blendr.store.tags import update_tags, validate_tags
from blendr.submissions.history import rebuild_submission, record_leaderboard_score
from blendr.submissions.ledger import Ledger, LedgerEntry
from blendr.training.active_runs import wait_for_run
from blendr.workspace.listing import list_members
from blendr.workspace.removal import PruneResult, prune_members, remove_members

# Methods import their implementation when called, so that `blendr list` loads neither pandas nor numba.
if TYPE_CHECKING:
    import pandas as pd
    from numpy.typing import ArrayLike
    from optuna import Trial
    from optuna.storages import BaseStorage
    from sklearn.base import BaseEstimator

    from blendr.audit import Finding
    from blendr.blending import Blend
    from blendr.blending.options import MethodLike, MethodOptions, ProgressCallback
    from blendr.competition.competition import Competition
    from blendr.data.folds import Folds
    from blendr.evaluation.comparison import Comparison
    from blendr.evaluation.diversity import Diversity
    from blendr.features.base import Step
    from blendr.importing import ImportOutcome
    from blendr.models import Model
    from blendr.prediction.predictor import Predictor
    from blendr.prediction.rows import ExternalPredictions, RowsLike
    from blendr.training.scripts import RunResult
    from blendr.training.session import TrainingSession
    from blendr.training.target_transform import TargetTransform
    from blendr.training.trainer import Trainer
    from blendr.typing import AnyArray
    from blendr.workspace.advice import Advice
    from blendr.workspace.blend import MembersLike
    from blendr.workspace.grow import GrowResult
    from blendr.workspace.predict import PredictorFactory
    from blendr.workspace.submit import SourceLike

    FeatureItem: TypeAlias = str | Step | BaseEstimator | Callable[[pd.DataFrame], pd.DataFrame]
    FeaturesLike: TypeAlias = FeatureItem | Sequence["FeaturesLike"] | None


def open(path: str | Path = ".") -> Workspace:
    """Open the workspace whose blendr.toml is in `path` or in its nearest parent directory."""
    return Workspace(find_root(Path(path)))


class Workspace:
    """A competition with its stored members, blends and submissions. Use `blendr.open` or `blendr.init` to get one.

    Attributes
    ----------
    root : Path
        The directory that contains blendr.toml.
    settings : Settings
        The contents of blendr.toml.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self.settings = Settings.read(root)
        self._competition: Competition | None = None
        self._session: TrainingSession | None = None

    def __repr__(self) -> str:
        return f"Workspace({str(self.root)!r}, metric={self.settings.metric!r})"

    def __reduce__(self) -> tuple[type[Self], tuple[Path]]:
        # A feature function may reference the workspace; a worker process then opens it from `root`.
        return type(self), (self.root,)

    # Data

    @property
    def competition(self) -> Competition:
        """The tables, target, metric and folds; read again after a data file is modified."""
        from blendr.competition.competition import Competition

        if self._competition is None or self._competition.has_modified_files():
            self._competition = Competition(self.root, self.settings)
        return self._competition

    @property
    def folds(self) -> Folds:
        """An iterable of (train_indices, validation_indices), one pair per fold."""
        return self.competition.folds

    @property
    def X(self) -> pd.DataFrame:
        """A copy of the train features, of shape (train_row_count, feature_count)."""
        return self.competition.features.copy()

    @property
    def X_test(self) -> pd.DataFrame | None:
        """A copy of the test features, of shape (test_row_count, feature_count), or None."""
        features = self.competition.test_features
        return None if features is None else features.copy()

    @property
    def extra(self) -> pd.DataFrame | None:
        """A copy of the usable rows of `init`'s `extra` file, with their matched features and targets, or None."""
        rows = self.competition.extra
        return None if rows is None else rows.copy()

    @property
    def y(self) -> AnyArray:
        """Values or indices into `classes`, of shape (train_row_count,) or (train_row_count, target_count).

        A missing label is NaN. A survival time and its event become one risk score.
        """
        target = self.competition.target
        y = target.codes if target.task.is_classification and target.label_mask is None else target.labels
        return (y[:, 0] if target.task.target_count == 1 or target.task.quantile_levels else y).copy()

    @property
    def classes(self) -> builtins.list[str]:
        """The class labels, in the order of the probability columns. Of two, the second is the positive class."""
        classes_by_target = self.competition.target.task.classes
        return [*classes_by_target[0]] if classes_by_target else []

    # Training

    @property
    def feature_sets(self) -> dict[str, FeaturesLike]:
        """The feature sets defined in `pipelines/_features.py`, by name."""
        from blendr.training.feature_sets import load_feature_sets

        return load_feature_sets(self.root)

    @property
    def trainer(self) -> Trainer:
        """The low-level interface for single fold fits."""
        return self._resolve_session().trainer

    def _resolve_session(self) -> TrainingSession:
        from blendr.training.session import resolve_session

        self._session = resolve_session(self.competition, self._session)
        return self._session

    def train(
        self,
        name: str,
        model: Model | BaseEstimator,
        *,
        features: FeaturesLike = None,
        seeds: int | Iterable[int] = 1,
        refit: bool = False,
        sample_weight: ArrayLike | None = None,
        transform: tuple[TargetTransform, TargetTransform] | None = None,
        extra: bool | pd.DataFrame | str | Path | None = None,
        pseudo_labels: float = 0,
        boost_from: Member | str | None = None,
        folds: int | None = None,
        inputs: MembersLike | None = None,
        tags: str | Iterable[str] = (),
    ) -> Member:
        """Cross-validate a model and store its predictions, unless the stored member is up to date.

        Parameters
        ----------
        name : str
            The member's name.
        model : Model or scikit-learn estimator
            One of `blendr.models`, or an unfitted estimator.
        features : str, callable, transformer, feature step, or list of these, optional
            A feature set's name, column names, a function of the table, or steps. By default, all columns.
        seeds : int or iterable of int, default 1
            The number of seeds to average, or the seeds.
        refit : bool, default False
            Predict the test rows with a model fitted to all train rows, instead of averaging the fold models.
        sample_weight : array-like of shape (train_row_count,), optional
            Row weights for training; scoring ignores them.
        transform : tuple of (callable, callable), optional
            A target transform and its inverse, such as ``(np.log1p, np.expm1)``.
            Functions of ``(y, X)`` also receive the rows' features, as in ``lambda y, X: y / X.area``.
        extra : bool, DataFrame or path, optional
            Additional labelled rows, which are trained on but never scored. True selects `Workspace.extra`.
        pseudo_labels : float, default 0
            The fraction of test rows to add to each fold, labelled by that fold's first fit.
        boost_from : Member or str, optional
            A member that this script trains, whose predictions are a booster's initial scores.
        folds : int, optional
            A larger fold count for this member, which divides the workspace's folds further.
        inputs : str, Member, Blend, or list of these, optional
            Names or globs of members whose OOF predictions to train on. The table's columns are then used only if
            `features` is given; ``features="raw"`` selects all.
        tags : str or iterable of str, optional
            Tags to add to the member; see `tag`. They never cause a refit.

        Returns
        -------
        Member
            The stored member. Under `run`, reading its predictions waits for its fits.
        """
        tags, session = validate_tags(tags), self._resolve_session()
        return self._add_tags(session.train({name: session.create_config(model, locals())}), tags)[0]

    def sweep(
        self,
        name: str,
        model: Model | BaseEstimator,
        *,
        features: FeaturesLike = None,
        seeds: int | Iterable[int] = 1,
        refit: bool = False,
        sample_weight: ArrayLike | None = None,
        transform: tuple[TargetTransform, TargetTransform] | None = None,
        extra: bool | pd.DataFrame | str | Path | None = None,
        pseudo_labels: float = 0,
        boost_from: Member | str | None = None,
        folds: int | None = None,
        inputs: MembersLike | None = None,
        tags: str | Iterable[str] = (),
        **grid: Iterable[object],
    ) -> builtins.list[Member]:
        """Train one member per combination of parameter values, as in ``sweep("knn", Neighbours(), k=[5, 20])``.

        Parameters
        ----------
        name : str
            The prefix of the members' names.
        model, features, seeds, refit, sample_weight, transform, extra, pseudo_labels, boost_from, folds, inputs, tags
            As in `train`; they apply to every member.
        **grid
            A list of values for each model parameter. ``seed=[0, 1]`` trains one member per seed.
        """
        from blendr.training.sweep import sweep_parameters

        tags, session = validate_tags(tags), self._resolve_session()
        return self._add_tags(sweep_parameters(session, name, session.create_config(model, locals()), grid), tags)

    def tune(
        self,
        name: str,
        model: Model | BaseEstimator,
        space: Callable[[Trial], dict[str, Any]] | None = None,
        *,
        trials: int = 24,
        keep: int = 3,
        features: FeaturesLike = None,
        seeds: int | Iterable[int] = 1,
        refit: bool = False,
        sample_weight: ArrayLike | None = None,
        transform: tuple[TargetTransform, TargetTransform] | None = None,
        extra: bool | pd.DataFrame | str | Path | None = None,
        pseudo_labels: float = 0,
        boost_from: Member | str | None = None,
        folds: int | None = None,
        inputs: MembersLike | None = None,
        tags: str | Iterable[str] = (),
    ) -> builtins.list[Member]:
        """Search a model's parameters with Optuna, and store the trials that blend best together.

        Parameters
        ----------
        name : str
            The name of the study, and the prefix of the members' names.
        model, features, seeds, refit, sample_weight, transform, extra, pseudo_labels, boost_from, folds, inputs, tags
            As in `train`; they apply to every trial.
        space : callable, optional
            Returns the model parameters for an Optuna trial. By default, the model's search space.
        trials : int, default 24
            The total number of trials, including those of earlier calls.
        keep : int, default 3
            The number of members to store.
        """
        tags, session = validate_tags(tags), self._resolve_session()
        config = session.create_config(model, locals())
        return self._add_tags(session.tune(name, config, space, trials, keep), tags)

    def run(self, *scripts: str | Path) -> RunResult:
        """Run `scripts` (by default, `pipelines/*.py`). A failure is reported and does not stop the others."""
        from blendr.training.scripts import run_pipelines

        return run_pipelines(self._resolve_session(), scripts)

    def wait(self) -> None:
        """Wait for the fits that `train` has queued under `run`. Reading `store` does this implicitly."""
        wait_for_run(self.root)

    def grow(self, seconds: float, seed: int = 0) -> GrowResult:
        """Train the members that improve the blend most, then store the blend. A later call resumes the search.

        Parameters
        ----------
        seconds : float
            The time budget, including the final blend.
        seed : int, default 0
            The random seed of the search.
        """
        start_time = time.monotonic()  # the import counts against the budget
        from blendr.workspace.grow import grow_blend

        return grow_blend(self.trainer, self.store, [*self.feature_sets], seconds, seed, start_time)

    # Members

    @property
    def store(self) -> Store:
        """The `oof/` directory. Under `run`, reading this property waits for the queued fits."""
        self.wait()
        return Store(self.root / "oof")

    def add(
        self,
        name: str,
        oof: pd.DataFrame | ArrayLike | None = None,
        test: pd.DataFrame | ArrayLike | None = None,
        *,
        params: dict[str, Any] | None = None,
        force: bool = False,
        tags: str | Iterable[str] = (),
    ) -> Member:
        """Store predictions from your own loop over `folds`.

        Parameters
        ----------
        name : str
            The member's name.
        oof : DataFrame or array-like of shape (train_row_count[, output_count]), optional
            OOF predictions; a DataFrame with the id column is matched by id. If omitted, the added or imported member
            `name` keeps its OOF, and only its test predictions are replaced.
        test : DataFrame or array-like of shape (test_row_count[, output_count]), optional
            Test predictions. Per-fold predictions, as a list or along an extra axis, are averaged.
        params : dict, optional
            Stored in the member's metadata.
        force : bool, default False
            Replace an imported member that has different values.
        tags : str or iterable of str, optional
            Tags to add to the member; see `tag`.
        """
        from blendr.workspace.members import add_member

        tags = validate_tags(tags)
        return self._add_tags([add_member(self.competition, self.store, name, oof, test, params, force)], tags)[0]

    def import_(
        self,
        *paths: str | Path | Sequence[str | Path],
        name: str | None = None,
        column: str | Sequence[str] = (),
        id: str | None = None,
        scale: float | None = None,
        offset: float | None = None,
        space: str | None = None,
        force: bool = False,
        tags: str | Iterable[str] = (),
    ) -> builtins.list[ImportOutcome]:
        """Import members from prediction files. If some files are invalid, store the others and then raise.

        Parameters
        ----------
        *paths : path or sequence of paths
            Files, directories or globs.
        name : str, optional
            The member's name. The files must then contain exactly one member.
        column : str or sequence of str, optional
            The prediction columns, or the class columns in class order. Detected by default.
        id : str, optional
            The id column, if its name differs from the competition's.
        scale, offset : float, optional
            The predictions are multiplied by `scale`, and then `offset` is added.
        space : {"raw", "log", "log1p", "logit"}, optional
            The transform that the files' values have undergone. It is inverted before `scale` and `offset` apply.
        force : bool, default False
            Replace stored members that have the same name and different values.
        tags : str or iterable of str, optional
            Tags to add to the members; see `tag`.
        """
        from blendr.importing import ImportOptions
        from blendr.workspace.members import import_members

        options = ImportOptions(
            name=name, column=column, id=id, scale=scale, offset=offset, space=space, force=force, tags=tags
        )
        return import_members(self.competition, self.store, paths, options)

    def tag(self, tag: str, *members: str, remove: bool = False) -> builtins.list[str]:
        """Add `tag` to the members that match the names or globs, or `remove` it, and return their names.

        The pattern ``"tag:TAG"`` then selects them wherever a glob does.
        """
        names = self.store.select_names(members)
        update_tags(self.store.directory, names, validate_tags(tag), remove)
        return names

    def _add_tags(self, members: builtins.list[Member], tags: Iterable[str]) -> builtins.list[Member]:
        update_tags(self.root / "oof", [member.name for member in members], tags)  # `store` would wait for the fits
        return members

    def list(self, *members: str) -> builtins.list[dict[str, Any]]:
        """Return the metadata and `tags` of the members that match the names or globs (by default, all), best first.

        A stale one has the key `stale`; a corrupt one, `error`.
        """
        return list_members(self, members)

    def load(self, name: str) -> Member:
        """Return a stored member or blend, with its `oof`, `test` and `info`."""
        return self.store.load(name)

    def remove(self, name: str | Sequence[str], force: bool = False) -> builtins.list[str]:
        """Delete members or blends, and return their names.

        Parameters
        ----------
        name : str or sequence of str
            Names or globs.
        force : bool, default False
            Required if a glob matches an added or imported member, or if a blend uses one of the members. The store
            then keeps a copy for that blend.
        """
        return remove_members(self.store, [name] if isinstance(name, str) else name, force)

    def prune(self, *, yes: bool = False, force: bool = False) -> PruneResult:
        """Find the members that no blend needs, directly or through other members.

        Parameters
        ----------
        yes : bool, default False
            Remove them. By default, they are only returned.
        force : bool, default False
            Include added and imported members, which blendr cannot create again.
        """
        return prune_members(self.store, yes, force)

    def audit(self, *members: str) -> builtins.list[Finding]:
        """Check the members that match the names or globs (by default, all) for leaks and other faults."""
        from blendr.workspace.members import audit_members

        return audit_members(self.competition, self.store, members)

    # Blending and analysis

    @overload
    def blend(
        self,
        *members: MembersLike,
        method: Literal["all"],
        exclude: MembersLike = (),
        progress: ProgressCallback | None = None,
        **options: Unpack[MethodOptions],
    ) -> pd.DataFrame: ...
    @overload
    def blend(
        self,
        *members: MembersLike,
        method: MethodLike = None,
        name: str | None = None,
        exclude: MembersLike = (),
        progress: ProgressCallback | None = None,
        **options: Unpack[MethodOptions],
    ) -> Blend: ...
    def blend(
        self,
        *members: MembersLike,
        method: MethodLike = None,
        name: str | None = None,
        exclude: MembersLike = (),
        progress: ProgressCallback | None = None,
        size: int | None = None,
        per_target: bool | None = None,
        refine: bool | None = None,
        space: str | None = None,
        weights: Mapping[str, float] | ArrayLike | None = None,
        rounds: int | None = None,
        line_search: bool | None = None,
        start: int | None = None,
        bags: int | None = None,
        max_members: int | None = None,
        negative: bool | None = None,
        penalty: str | None = None,
        towards: str | None = None,
        trials: int | None = None,
        storage: str | BaseStorage | None = None,
        seed: int | None = None,
        **custom_options: object,
    ) -> Blend | pd.DataFrame:
        """Blend stored members, score the blend by cross-validation, and store it.

        Parameters
        ----------
        *members : str, Member, Blend, or list of these
            Names or globs; by default, all members. A member that is not given by name must pass the audit.
        method : str, Blender or scikit-learn estimator, default "auto"
            The blending method. "all" compares the built-in methods and stores nothing.
        name : str, default "blend_METHOD"
            The name of the stored blend.
        exclude : str, Member, Blend, or list of these, optional
            Names or globs of members to leave out.
        progress : callable, optional
            Called with a description of each step.
        size, per_target, refine, space, weights, rounds, line_search, start, bags, max_members
            Options of the method; see `blendr.blend`.
        negative, penalty, towards, trials, storage, seed
            Further options of the method; see `blendr.blend`.
        **custom_options
            Parameters of your own `Blender` subclass.

        Returns
        -------
        Blend or DataFrame
            The fitted blend. For ``method="all"``, a table with one row per method, best first.
        """
        from blendr.blending.options import get_method_options, ignore_progress
        from blendr.workspace.blend import blend_stored_members, compare_stored_methods

        options = get_method_options(locals()) | custom_options
        progress = progress or ignore_progress
        if method == "all":
            return compare_stored_methods(self.competition, self.store, members, name, options, progress, exclude)
        return blend_stored_members(
            self.competition, self.store, members, method, name, options, progress, exclude=exclude
        )

    def compare(self, first: str, second: str) -> Comparison:
        """Compare two members or blends on the same rows: the score difference and its confidence interval."""
        from blendr.workspace.analysis import compare_members

        return compare_members(self.competition, self.store, first, second)

    def diversity(self, name: str | None = None) -> Diversity:
        """Decompose the loss of a stored blend (by default, the latest), and measure each member's contribution."""
        from blendr.workspace.analysis import load_stored_blend
        from blendr.workspace.blend_diversity import load_diversity

        blend = load_stored_blend(self.competition, self.store, name)
        return load_diversity(self.competition, self.store, blend.info)

    def report(
        self,
        out: str | Path | None = None,
        name: str | None = None,
        *,
        compare_methods: bool = False,
        progress: ProgressCallback | None = None,
    ) -> Path:
        """Write a self-contained HTML report about a stored blend, and return its path.

        Parameters
        ----------
        out : path, optional
            The output file. By default, report.html in the workspace.
        name : str, optional
            The blend. By default, the latest, or a new one if there is none.
        compare_methods : bool
            Fit other methods, and list them beside the stored blends. On a large pool, only the fast ones.
        progress : callable, optional
            Called with a description of each step.
        """
        from blendr.workspace.report import write_report

        path = self.root / "report.html" if out is None else Path(out)
        write_report(self.competition, self.store, name, path, compare_methods, progress or (lambda step: None))
        return path

    # New rows

    @cached_property
    def _predictor_factory(self) -> PredictorFactory:
        from blendr.workspace.predict import PredictorFactory

        return PredictorFactory()

    def get_predictor(self, name: str | None = None) -> Predictor:
        """Return the predictor of a member or blend (by default, the latest blend), refitting any uncached models."""
        self.wait()
        return self._predictor_factory.get_builder(self._resolve_session(), name).predictor

    def predict(
        self, rows: RowsLike, name: str | None = None, members: Mapping[str, ExternalPredictions] | None = None
    ) -> AnyArray:
        """Predict new rows.

        Parameters
        ----------
        rows : DataFrame or path
            A table with the test table's columns, in any order.
        name : str, optional
            The stored member or blend. By default, the latest blend.
        members : mapping of str to array-like of shape (row_count[, output_count]), DataFrame or path, optional
            The predictions of each added or imported member that it uses. A table with ids is matched by id.

        Returns
        -------
        ndarray of shape (row_count,) or (row_count, output_count)
            What the metric scores: probabilities, values or labels.
        """
        return self.get_predictor(name).predict(rows, members)

    def export(
        self,
        out: str | Path,
        name: str | None = None,
        *,
        max_seconds: float | None = None,
        rows: int | None = None,
        allow_batch_dependence: bool = False,
    ) -> Path:
        """Write a predictor that `blendr.load` opens without the workspace, and return its directory.

        Parameters
        ----------
        out : path
            A new or empty directory, or an earlier predictor to replace.
        name : str, optional
            The stored member or blend. By default, the latest blend.
        max_seconds : float, optional
            If predicting `rows` rows takes longer on this machine, export the best blend of fewer members that fits.
        rows : int, optional
            The row count for `max_seconds`, and for the times in the manifest. By default, that of the test table.
        allow_batch_dependence : bool, default False
            Accept feature functions, such as lags, under which the new rows of one call affect each other.
        """
        from blendr.workspace.export import export_predictor

        self.wait()
        builder = self._predictor_factory.get_builder(self._resolve_session(), name)
        export_predictor(builder, Path(out), allow_batch_dependence, max_seconds, rows)
        return Path(out)

    # Submissions

    def submit(
        self,
        source: SourceLike = None,
        out: str | Path | None = None,
        *,
        message: str | None = None,
        upload: str | None = None,
        rank: bool = False,
    ) -> Path:
        """Write a validated submission file, add it to the ledger, and return its path.

        Parameters
        ----------
        source : str, Blend, Member, path, array-like, DataFrame or dict, optional
            A stored member or blend; by default, the latest blend. The others are recorded with no score: a
            submission file, an array of what the metric scores, or a dict of weights by name or file to average.
        out : path, optional
            A .csv or .csv.gz file. By default, a new file in `submissions/`.
        message : str, optional
            A note for the ledger and for Kaggle.
        upload : str, optional
            The name of a Kaggle competition to upload the file to.
        rank : bool, default False
            For a dict: average ranks instead of values.
        """
        from blendr.workspace.submit import submit_source

        entry = submit_source(self.competition, self.store, source, out, message, upload, rank)
        return self.root / str(entry["file"])

    def rebuild(self, submission: int | str, out: str | Path | None = None) -> Path:
        """Write the bytes of a past submission, given by number or name, to `out` (by default, in `submissions/`)."""
        return rebuild_submission(self.root, self.settings, submission, out)

    def check(self, file: str | Path) -> builtins.list[str]:
        """Validate any submission file against the sample, and return one message per problem."""
        from blendr.workspace.submit import check_submission_file

        return check_submission_file(self.competition, Path(file))

    def history(self) -> builtins.list[LedgerEntry]:
        """Return the ledger's entries, oldest first."""
        return Ledger(self.root).read_entries()

    def advise(self) -> Advice:
        """Return the pair of submissions that optimizes the expected best-of-two private score, with the reasons."""
        from blendr.workspace.advice import advise_submissions

        return advise_submissions(self.competition, self.store)

    def record(self, submission: int | str | Path | None, score: float | str) -> LedgerEntry:
        """Record the leaderboard `score` of a submission, given by number, name or file; None means the latest."""
        return record_leaderboard_score(self.root, submission, score)
