"""Views of single decisions and of outcomes, and the columns of `scored_batches` that mark declared decisions."""

from ledger.migrations.versions import format_1, format_2, format_2_1

revision = "format_2_2"
down_revision = "format_2_1"

build_postgres_triggers = format_2_1.build_postgres_triggers

_VIEWS = frozendict(
    scored_batches=format_1.VIEWS["scored_batches"],
    single_decisions=("decided", "day row_count#=rows threshold flagged# is_trial? reason"),
    outcomes=(
        "outcomes",
        "table_sha256=data.table_sha256 row_count#=data.rows matched_count# unmatched_count# repeated_count# "
        "superseded_count# changed_count#",
    ),
)
_ADDED_COLUMNS = frozendict(
    scored_batches=f"{format_2.ADDED_COLUMNS['scored_batches']} day declared_time_column=declared.time_column"
)


def build_view_queries(dialect: str) -> dict[str, str]:
    """Return each view's query in `dialect`, by view name. `verify` compares the database with them."""
    queries: dict[str, str] = format_2_1.build_view_queries(dialect)
    new_queries = format_1.build_view_queries(dialect, _ADDED_COLUMNS, _VIEWS)
    new_queries["outcomes"] += f" AND e.number NOT IN (SELECT target FROM ({queries['voids']}) v)"
    return queries | {name: new_queries[name] for name in _VIEWS}


def upgrade() -> None:
    format_2.replace_views(_VIEWS, build_view_queries)
