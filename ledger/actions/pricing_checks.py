"""The checks of `train` on the options and the labels of weighted fits and of models for counts and amounts."""

from ledger.backends.run_plan import RunConfig
from ledger.errors import InputError, Parameter, TableError
lazy from ledger.tables.training_table import PreparedTable


def validate_weight_options(algorithm: str, config: RunConfig) -> None:
    """Raise InputError if the options of `config` have a weight or an exposure that `algorithm` cannot use."""
    if config.options.get("weight") is not None and not config.supports_weight:
        raise InputError(
            t"{algorithm} cannot weight rows. Omit {Parameter('weight')}, or choose another {Parameter('algorithm')}."
        )
    if config.options.get("exposure") is not None and config.variance_power is None:
        raise InputError(
            t"{Parameter('exposure')} is for a model of counts or amounts, such as poisson, gamma or tweedie, "
            t"got {algorithm}. Omit it, or choose another {Parameter('algorithm')}."
        )


def validate_label_domain(algorithm: str, prepared: PreparedTable, variance_power: float | None) -> None:
    """Raise TableError if a label of `prepared` is impossible under the Tweedie distribution with `variance_power`."""
    y_true, label = prepared.table.y_true, prepared.metadata.label
    if variance_power is None or variance_power < 1 or y_true is None or label is None:
        return
    source_name = prepared.metadata.reading.file_name or "The table"
    if (invalid_mask := y_true <= 0 if variance_power >= 2 else y_true < 0).any():
        index = invalid_mask.argmax()
        remedy = t"Correct the cell, or remove the row."
        if y_true[index] == 0:
            remedy = t"Keep only rows with a claim, or pass {Parameter('algorithm', 'tweedie')} with a power below 2."
        raise TableError(
            t'{source_name}, row {prepared.table.row_numbers[index]}, column "{label.column}": {algorithm} needs a '
            t"label {'above 0' if variance_power >= 2 else 'of 0 or more'}, got {y_true[index]:g}. {remedy}"
        )
    if not y_true.any():
        raise TableError(
            t'{source_name}, column "{label.column}": every label is 0, so {algorithm} has nothing to fit. '
            t"Select another column with {Parameter('label')}."
        )
