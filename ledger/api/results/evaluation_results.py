"""The result of `Ledger.evaluate`, which has a class for each task."""

from ledger.api.results.result import Result
from ledger.documents.evaluation import BinaryEvaluation, Evaluation, MulticlassEvaluation, RegressionEvaluation
lazy from ledger.render import pages
lazy from ledger.render.blocks import Page


class BinaryEvaluationResult(Result, BinaryEvaluation, frozen=True):
    """The evaluation of a binary classifier."""

    def _render_page(self) -> Page:
        return pages.render_evaluation_page(self)


class MulticlassEvaluationResult(Result, MulticlassEvaluation, frozen=True):
    """The evaluation of a multi-class classifier."""

    def _render_page(self) -> Page:
        return pages.render_evaluation_page(self)


class RegressionEvaluationResult(Result, RegressionEvaluation, frozen=True):
    """The evaluation of a regression model."""

    def _render_page(self) -> Page:
        return pages.render_evaluation_page(self)


type EvaluationResult = BinaryEvaluationResult | MulticlassEvaluationResult | RegressionEvaluationResult


def to_evaluation_result(evaluation: Evaluation) -> EvaluationResult:
    match evaluation.task:
        case "binary":
            return BinaryEvaluationResult.from_document(evaluation)
        case "multiclass":
            return MulticlassEvaluationResult.from_document(evaluation)
        case "regression":
            return RegressionEvaluationResult.from_document(evaluation)
