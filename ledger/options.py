"""The types of arguments, and the keyword options that several methods or backends share.

An option is declared once, by its annotation and its docstring entry: here, or in the signature of a `Ledger` method.
The command line derives its options and their help from those declarations.
"""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import date
from decimal import Decimal
from typing import Any, SupportsIndex, TypedDict

type Address = str | os.PathLike[str]  # The path of a ledger file, or a postgresql:// URL.
type CaseValues = Any  # A mapping, a Series, or a list in the order of the columns.
type Column = str | int  # A name, or a position from 1.
type Columns = Sequence[Column]
type Day = date | str
type FilePath = str | os.PathLike[str]
type FilePaths = FilePath | Iterable[FilePath]
type Name = str
type Url = str
type Number = Decimal | int | float | str
type Params = Mapping[str, object]
type Replacements = Mapping[Any, object] | Iterable[str]  # Each string is FROM=TO.
type RunNumber = SupportsIndex  # An int, or a Run.
type SchedulerAddress = str
type TableSource = Any  # A path, a DataFrame, an array, or (X, y).
type Tags = Mapping[str, str | int | float]
type Texts = Iterable[str]
type Values = Iterable[str | float] | str | float
type EpochCallback = Callable[[int, int, int | None], None]  # The epoch, the last epoch allowed, its error count.
type StageCallback = Callable[[str, int, int | None], None]  # The stage, its completed steps, their total if known.


class TableOptions(TypedDict, total=False):
    """Overrides of the table reader's detection, taken by every method that reads a table.

    Attributes:
        separator: The character between the cells of a text file.
        decimal: The decimal separator: a point or a comma.
        encoding: The text encoding, such as windows-1254.
        header_row: The number of the line that holds the column names.
        no_header: The first row is data, and the columns are named 1, 2, 3.
        sheet: The name of the sheet in a workbook.
        categorical: Columns to read as categories.
        missing: Another value that means a missing one, such as -999. COLUMN=VALUE is for one column only.
        label_map: A label value and the class that it denotes, such as high.=high.
    """

    separator: str | None
    decimal: str | None
    encoding: Name | None
    header_row: int | None
    no_header: bool
    sheet: Name | None
    categorical: Columns
    missing: Values
    label_map: Replacements


class TrainKeywords(TableOptions, total=False):
    """The keyword-only options of `Ledger.train`.

    Attributes:
        positive: The label value of the positive class. Needed unless the classes are a pair such as no and yes.
        features: The only columns to train on.
        ignore: Columns to leave out.
        id: The column that identifies a case.
        weight: The column with the sample weight of each row. It is not a feature.
        exposure: For poisson, gamma and tweedie, the column with each row's exposure, such as policy years. The
            label is the total over that exposure. It is not a feature.
        model: The model that the run belongs to. Default: the name of the file.
        note: Free text, kept in the record.
        tags: A key with a value, by which runs can be filtered.
        algorithm: perceptron (the default), logistic-regression, decision-tree, adaboost, svm, random-forest,
            neural-network, linear-regression, poisson, gamma, tweedie,
            k-means, dbscan, gaussian-mixture, pca, xgboost or lightgbm.
        params: Parameters of the estimator or the booster.
        learning_rate: The learning rate. Default: 0.1 for the perceptron.
        initial_weights: One weight for each feature, or zeros (the default), or random.
        initial_bias: The initial bias. Default: 0.
        shuffle: Use one random row order for all epochs.
        seed: The seed of the holdout, the row order and the initial weights. Default: generated and recorded.
        standardize: Scale numeric columns to mean 0 and variance 1. Default: only for algorithms that need it.
        holdout: The fraction of rows to keep out of training and to evaluate on, such as 0.2.
        split_by: The date column of an out-of-time holdout. It is not a feature.
        cutoff: With `split_by`, the rows on or after this date are kept out of training and evaluated on.
        stop_at_epoch: Stop manually after this epoch.
        reason: Why training is stopped manually at that epoch.
        max_epochs: The epoch limit when no manual stop is planned. Default: 1000.
    """

    positive: object
    features: Columns
    ignore: Columns
    id: Column | None
    weight: Column | None
    exposure: Column | None
    model: Name | None
    note: str | None
    tags: Tags | None
    algorithm: Name
    params: Params | None
    learning_rate: Number | None
    initial_weights: Sequence[Number] | str | None
    initial_bias: Number | None
    shuffle: bool
    seed: int | None
    standardize: bool | None
    holdout: Number | None
    split_by: Column | None
    cutoff: Day | None
    stop_at_epoch: int | None
    reason: str | None
    max_epochs: int | None


class TrainOptions(TrainKeywords, total=False):
    """All options of `Ledger.train`, as a backend receives them.

    Attributes:
        label: The column to predict.
    """

    label: Column | None


class LabelOptions(TableOptions, total=False):
    """The columns of a labelled table on which a run is measured.

    Attributes:
        scores: The column of scores or predictions, for a model that was trained outside trainledger.
        label: The column of true labels. Default: as in training.
        positive: With `scores`, the label value of the positive class.
    """

    scores: Column | None
    label: Column | None
    positive: object


class ThresholdOptions(LabelOptions, total=False):
    """The objective by which `Ledger.choose_threshold` selects a threshold.

    Attributes:
        cost_fp: The cost of one false positive.
        cost_fn: The cost of one false negative.
        capacity: The maximum number of predicted positives that can be reviewed.
    """

    cost_fp: Number | None
    cost_fn: Number | None
    capacity: int | None


class ScoreOptions(TableOptions, total=False):
    """The columns of a table of cases to score, and the purpose of the batch.

    Attributes:
        id: The column that identifies a case. Default: as in training.
        scores: The column of scores or predictions, for a model that was trained outside trainledger.
        decision: The column of decisions that another system made: 1 and 0, or the label's classes.
        decided_at: The column of the dates or times at which that system made them.
        trial: Mark the batch as one that decides nothing.
        without_approval: Declare that the batch decides without an approval. Required for a rejected run.
        reason: Why it does. Required with `without_approval`.
    """

    id: Column | None
    scores: Column | None
    decision: Column | None
    decided_at: Column | None
    trial: bool
    without_approval: bool
    reason: str | None


class OutcomeOptions(TableOptions, total=False):
    """The columns of a table of outcomes.

    Attributes:
        id: The column that identifies a case. Default: as in the run's latest table.
        label: The column of outcomes. Default: as in training.
        positive: The label value of the positive class, for a model that was trained outside trainledger.
        group: A column to measure errors by, which need not be an input of the model.
        weight: For a regression, the column with each case's weight. Default: as in training, if the table has it.
    """

    id: Column | None
    label: Column | None
    positive: object
    group: Column | None
    weight: Column | None


class DecideOptions(TypedDict, total=False):
    """How one case is read, and the purpose of its decision.

    Attributes:
        scores: The key of the score or the prediction in `values`, for a model that was trained outside trainledger.
        decimal: The decimal separator of numbers that are passed as text: "." or ",".
        trial: Mark the result as one that decides nothing.
        without_approval: Declare that the case is decided without an approval. Required for a rejected run.
        reason: Why it is. Required with `without_approval`.
    """

    scores: str | None
    decimal: str | None
    trial: bool
    without_approval: bool
    reason: str | None


class RunFilters(TypedDict, total=False):
    """The filters of `Ledger.list_runs`. Dates are in the ledger's time zone.

    Attributes:
        model: Only the runs of this model.
        stop_reason: Only runs with this stop reason.
        quarter: Only runs started in this quarter, such as 2027Q1.
        since: Only runs started on or after this date.
        until: Only runs started on or before this date.
        tags: Only runs that have this key with this value.
    """

    model: Name | None
    stop_reason: str | None
    quarter: str | None
    since: Day | None
    until: Day | None
    tags: Tags | None
