"""`Workspace.predict`: building the predictor of a stored member or blend."""

from collections.abc import Iterator
from contextlib import chdir, contextmanager
from dataclasses import replace
from functools import cached_property

from blendr.competition.conflicts import find_train_conflict, get_refresh_advice
from blendr.errors import StoreError
from blendr.execution.serialization import prepend_import_path
from blendr.metrics.rules import DecisionRule
from blendr.pool.validation import InputSchema
from blendr.prediction.batch_dependence import find_table_functions
from blendr.prediction.graph import BlendNode, Node, TrainedNode, list_nodes
from blendr.prediction.predictor import Predictor
from blendr.store import Member
from blendr.training.session import TrainingSession
from blendr.training.timeline import describe_time_column
from blendr.workspace.decisions import fit_member_rule
from blendr.workspace.fitted_blends import load_fitted_blend
from blendr.workspace.latest_blend import get_default_submission
from blendr.workspace.predictor_graph import GraphBuilder
from blendr.workspace.user_files import collect_user_files


class PredictorBuilder:
    """Builds the predictor of one stored `member`, and predictors that share its nodes.

    Attributes
    ----------
    member : Member
    competition : Competition
    store : Store
    graph_builder : GraphBuilder
    export_obstacles : dict of Predictor to list of str
        For each predictor, a message for each reason why it works only in this workspace.
    """

    def __init__(self, session: TrainingSession, member: Member) -> None:
        self.member = member
        self.competition = session.trainer.competition
        self.store = session.store
        self.graph_builder = GraphBuilder(session)
        self.export_obstacles: dict[Predictor, list[str]] = {}
        self._session = session

    @cached_property
    def predictor(self) -> Predictor:
        """The predictor of `member`. Models that are not cached are refitted."""
        member = self.member
        if reason := find_train_conflict(self.competition.provenance, member.info):
            raise StoreError(f"{member.name!r} {reason}. {get_refresh_advice(member.name, member.info)}")
        with self.enter_workspace():
            self._session.trainer.dataset_builder.expire_user_features()
            return self.create_predictor(self.graph_builder.build_node(member), self._get_rule())

    @contextmanager
    def enter_workspace(self) -> Iterator[None]:
        """Let user code read files and import modules as it does under `blendr run`."""
        with chdir(self.competition.root), prepend_import_path(self.competition.root / "pipelines"):
            yield

    def create_predictor(self, root: Node, rule: DecisionRule) -> Predictor:
        """Return a predictor of nodes from `graph_builder`. Call it under `enter_workspace`."""
        competition, nodes = self.competition, list_nodes([root])
        predictor = Predictor(
            root=root,
            rule=rule,
            output_schema=InputSchema(competition.metric, competition.target.task, [], has_names=True),
            feature_schema=competition.feature_schema if any(map(_reads_features, nodes)) else {},
            time_column=describe_time_column(competition),
            layout=competition.submission_layout,
            requires_whole_batch=bool(find_table_functions(root)),
        )
        configs = {node: config for node, config in self.graph_builder.configs.items() if node in nodes}
        user_files, obstacles = collect_user_files(competition, predictor, configs)
        predictor = replace(predictor, user_files=user_files)
        self.export_obstacles[predictor] = obstacles
        return predictor

    def _get_rule(self) -> DecisionRule:
        """Return the decision rule that `Workspace.submit` applies to `member`."""
        competition, member = self.competition, self.member
        if member.info["kind"] == "blend" and member.info["metric"] == competition.settings.metric_label:
            return load_fitted_blend(competition, self.store, member).rule
        return fit_member_rule(competition, member)


class PredictorFactory:
    """Keeps the latest builder of one workspace, for repeated calls of `Workspace.predict`."""

    def __init__(self) -> None:
        self._key: object = None
        self._builder: PredictorBuilder | None = None

    def get_builder(self, session: TrainingSession, name: str | None) -> PredictorBuilder:
        """Return the builder for the member or blend `name`; by default, for the latest blend."""
        competition, store = session.trainer.competition, session.store
        member = store.load(name or get_default_submission(competition, store))
        key = competition, member.name, member.info["hash"], member.info["created"]
        if self._builder is None or key != self._key:
            self._builder, self._key = PredictorBuilder(session, member), key
        return self._builder


def _reads_features(node: Node) -> bool:
    return isinstance(node, TrainedNode) or (isinstance(node, BlendNode) and node.schema.feature_levels is not None)
