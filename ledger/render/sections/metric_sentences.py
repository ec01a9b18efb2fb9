"""Sentences about metrics. Each gives the rows and the threshold that its metrics were measured on."""

from ledger.documents.evaluation import (
    BinaryEvaluation,
    EffectiveBinaryMeasurement,
    Measurement,
    RegressionMeasurement,
    TaskMeasurement,
)
from ledger.documents.metric_summaries import RegressionSummary, TaskSummary
from ledger.render.block_formatter import BlockFormatter, join_sentences
lazy from ledger.documents.group_measurements import EffectiveGroups
lazy from ledger.documents.record import Record
lazy from ledger.documents.report_content import BinaryHeadline, Headline, RegressionHeadline, TaskHeadline
lazy from ledger.render.sections.training_sections import get_training_row_count


def collect_metrics(metrics: TaskSummary | TaskMeasurement) -> dict[str, float | None]:
    """Return the values in `metrics` by metric name, the most important first."""
    match metrics.task:
        case "binary":
            values = {
                "accuracy": metrics.accuracy,
                "baseline": metrics.baseline,
                "precision": metrics.precision,
                "recall": metrics.recall,
                "fpr": metrics.fpr,
            }
            if isinstance(metrics, BinaryEvaluation):
                values |= {"f1": metrics.f1, "auc": metrics.auc, **_collect_score_metrics(metrics)}
            return values
        case "multiclass":
            return {"accuracy": metrics.accuracy, "baseline": metrics.baseline}
        case "regression":
            errors = {"rmse": metrics.rmse, "mae": metrics.mae, "rae": metrics.rae, "rse": metrics.rse}
            pricing = _collect_pricing_metrics(metrics)
            return pricing | errors if metrics.variance_power else errors | pricing
        case "clustering":
            return {"silhouette": metrics.silhouette}
        case "projection":
            return {}


def _collect_score_metrics(metrics: BinaryEvaluation | BinaryHeadline) -> dict[str, float | None]:
    """Return the metrics that format 1 lacks, without those that were never measured."""
    values = {"average_precision": metrics.average_precision, "ks": metrics.ks, "brier": metrics.brier}
    return {name: value for name, value in values.items() if value is not None or name in metrics.undefined}


def _collect_pricing_metrics(
    metrics: RegressionSummary | RegressionMeasurement | RegressionHeadline,
) -> dict[str, float | None]:
    """Return the deviance, the Gini index and actual against expected, without those that were never measured."""
    values = {"deviance": metrics.deviance, "gini": metrics.gini, "actual_to_expected": metrics.actual_to_expected}
    return {name: value for name, value in values.items() if value is not None or name in metrics.undefined}


def get_primary_metric(measurement: TaskMeasurement) -> tuple[str, float | None]:
    """Return the name and the value of the most important metric of `measurement`."""
    return next(iter(collect_metrics(measurement).items()))


def format_headline(headline: TaskHeadline, formatter: BlockFormatter) -> str:
    match headline.task:
        case "binary":
            values = {
                "accuracy": headline.accuracy,
                "precision": headline.precision,
                "recall": headline.recall,
                "fpr": headline.fpr,
                "auc": headline.auc,
            }
            values |= {name: value for name, value in _collect_score_metrics(headline).items() if value is not None}
        case "multiclass":
            values = {"accuracy": headline.accuracy}
        case "regression":
            values = {"rmse": headline.rmse, "mae": headline.mae}
            values |= _collect_pricing_metrics(headline)
    return "; ".join(
        f"{formatter.format_label(name)} {formatter.format_metric(name, value, headline.undefined)}"
        for name, value in values.items()
    )


def format_data_name(measurement: Measurement | Headline | EffectiveGroups, formatter: BlockFormatter) -> str:
    return formatter.format_message(
        "measured.holdout_name" if measurement.source == "holdout" else "measured.test_name", measurement
    )


def describe_threshold_caveat(measurement: EffectiveBinaryMeasurement | Headline, formatter: BlockFormatter) -> str:
    if measurement.recounted:
        return formatter.format_message("measured.recounted")
    return "" if measurement.at_threshold_in_force else formatter.format_message("measured.other_threshold")


def describe_measurement(measurement: TaskMeasurement, formatter: BlockFormatter) -> str:
    return join_sentences(
        formatter.format_message(f"measured.{measurement.source}", measurement),
        _describe_metrics(measurement, formatter),
        describe_threshold_caveat(measurement, formatter)
        if isinstance(measurement, EffectiveBinaryMeasurement)
        else "",
        _describe_overlap(measurement, formatter),
    )


def describe_training_metrics(record: Record, formatter: BlockFormatter) -> str:
    if (metrics := record.training_figures) is None:
        return ""
    return join_sentences(
        formatter.format_message("measured.training", rows=get_training_row_count(record)),
        _describe_metrics(metrics, formatter),
    )


def _describe_metrics(metrics: TaskSummary | TaskMeasurement, formatter: BlockFormatter) -> str:
    texts = {
        name: formatter.format_metric(name, value, metrics.undefined)
        for name, value in collect_metrics(metrics).items()
    }
    match metrics.task:
        case "binary":
            counts = metrics.confusion
            errors = counts.fp + counts.fn
            rows = errors + counts.tp + counts.tn
            return join_sentences(
                formatter.format_message(
                    "outcome.binary", counts, **texts, threshold=metrics.threshold, errors=errors, rows=rows
                ),
                formatter.format_message("outcome.weighted_rates") if metrics.weighted else "",
            )
        case "multiclass" | "regression":
            return join_sentences(
                formatter.format_message(f"outcome.{metrics.task}", **texts),
                formatter.format_message("outcome.pricing", metrics, **texts) if "deviance" in texts else "",
                formatter.format_message("outcome.weighted") if metrics.weighted else "",
            )
        case "clustering":
            return formatter.format_message(
                "outcome.clustering",
                clusters=len(metrics.sizes),
                sizes=formatter.format_list(list(map(formatter.format_count, metrics.sizes)), 8),
                noise=metrics.noise or None,
                silhouette=formatter.format_message(
                    "outcome.silhouette", rows=metrics.silhouette_rows or None, value=texts["silhouette"]
                ),
            )
        case "projection":
            ratios = list(map(formatter.format_percent, metrics.explained_variance_ratio))
            return formatter.format_message(
                "outcome.projection",
                count=len(ratios),
                shares=formatter.format_list(ratios, 6, formatter.format_message("format.between")),
            )


def _describe_overlap(measurement: Measurement, formatter: BlockFormatter) -> str:
    if measurement.overlap_rows:
        return formatter.format_message("measured.overlap", measurement)
    if measurement.overlap is None:
        return formatter.format_message("measured.overlap_unknown") if measurement.source == "test" else ""
    return formatter.format_message("measured.matches", matches=measurement.overlap.matches or None)
