"""The view `runs` shows what a booster reported during training, and says which values were only declared."""

from ledger.migrations.versions import format_1, format_2

revision = "format_2_1"
down_revision = "format_2"

build_postgres_triggers = format_2.build_postgres_triggers

_INITIAL_STATE_KEYS = ("learning_rate", "weights", "bias", "origin")
_FROM_CLAUSE = " FROM entries e LEFT JOIN "


def build_view_queries(dialect: str) -> dict[str, str]:
    """Return each view's query in `dialect`, by view name. `verify` compares the database with them."""

    def format_start(path: str) -> str:
        return str(format_1.format_json_field(dialect, "e", f"body.{path}"))

    def format_stop(path: str) -> str:
        return str(format_1.format_json_field(dialect, "s", f"body.{path}"))

    def format_state(key: str) -> str:
        return (
            f"CASE WHEN {format_stop('observed_start')} IS NULL THEN {format_start(f'start.{key}')} "
            f"ELSE {format_stop(f'observed_start.{key}')} END"
        )

    library = format_stop("observed_model.library")
    start_seed = f"CASE WHEN {library} IS NULL THEN {format_start('seed')} END"
    replacements = {f"start.{key}": format_state(key) for key in _INITIAL_STATE_KEYS} | {
        "algorithm": f"coalesce({library}, {format_start('algorithm')})",
        "seed": f"coalesce({format_stop('observed_seed')}, {start_seed})",
        "data.rows": f"coalesce({format_stop('observed_model.data.rows')}, {format_start('data.rows')})",
    }
    added_columns = {
        "source": f"CASE WHEN {format_start('imported')} IS NULL THEN {format_start('source')} ELSE 'import' END",
        "learning_rate_basis": format_state("learning_rate_basis"),
        "initial_weights_basis": format_state("weights_basis"),
        "stop_basis": format_stop("ending.basis"),
    }
    queries: dict[str, str] = format_2.build_view_queries(dialect)
    select_list, _, source_tables = queries["runs"].partition(_FROM_CLAUSE)
    for path, expression in replacements.items():
        select_list = select_list.replace(format_start(path), expression)
    select_list += "".join(f", {expression} AS {name}" for name, expression in added_columns.items())
    return queries | {"runs": select_list + _FROM_CLAUSE + source_tables}


def upgrade() -> None:
    format_2.replace_views(["runs"], build_view_queries)
