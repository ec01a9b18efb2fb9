"""Format 1: the `entries`, `blobs` and `live` tables, the append-only triggers and the views."""

from collections.abc import Mapping

import sqlalchemy as sa
from alembic import op

revision = "format_1"
down_revision = None

APPEND_ONLY_MESSAGE = "the ledger is append-only"
NOT_ERASED = "NOT EXISTS (SELECT 1 FROM entries WHERE kind = 'erased' AND entry LIKE '%' || OLD.sha256 || '%')"
OUT_OF_SEQUENCE = "NEW.number <> (SELECT coalesce(max(number), 0) + 1 FROM entries)"
CHUNK_EXISTS = "EXISTS (SELECT 1 FROM blobs WHERE sha256 = NEW.sha256 AND chunk = NEW.chunk)"

# (table, event, condition under which it is rejected). The INSERT triggers also block SQLite's INSERT OR REPLACE.
GUARDS = [
    ("entries", "INSERT", OUT_OF_SEQUENCE),
    ("entries", "UPDATE", "1 = 1"),
    ("entries", "DELETE", "1 = 1"),
    ("blobs", "INSERT", CHUNK_EXISTS),
    ("blobs", "UPDATE", "1 = 1"),
    ("blobs", "DELETE", NOT_ERASED),
]

# Each view's entry kind and columns. A column is "name", read from body.name, or "name=path", read from body.path.
# A suffix on the name selects a type from SQL_TYPES.
VIEWS = frozendict(
    {
        "threshold_shifts": ("threshold_shifted", "threshold previous effective_on reason"),
        "replays": ("replayed", "verdict=comparison.verdict detail=comparison.detail rows_from"),
        "evaluations": (
            "evaluated",
            "source table_sha256=data.table_sha256 row_count#=rows threshold=figures.threshold "
            "tp#=figures.confusion.tp fp#=figures.confusion.fp tn#=figures.confusion.tn fn#=figures.confusion.fn "
            "accuracy~=figures.accuracy.value auc~=figures.auc.value rmse~=figures.rmse.value "
            "overlap_rows#=overlap.rows",
        ),
        "scored_batches": ("scored", "table_sha256=data.table_sha256 row_count#=data.rows threshold flagged#"),
        "reviews": ("reviewed", "approved? comment conditions threshold"),
        "erasures": ("erased", "reason digests"),
        "models": ("model_registered", "model owner purpose tier"),
        "deployments": ("deployed", "run# model effective_on approval# reason"),
        "retirements": ("retired", "model effective_on reason"),
    }
)
LEDGER_SCOPED_VIEWS = ("models", "deployments", "retirements")
START_COLUMNS = (
    "model algorithm learning_rate=start.learning_rate initial_weights=start.weights initial_bias=start.bias "
    "initial_origin=start.origin seed# row_count#=data.rows file_sha256=data.reading.file_sha256 "
    "table_sha256=data.table_sha256 note"
)
STOP_COLUMNS = (
    "stop_reason=ending.reason stop_epoch#=ending.epoch stop_errors#=ending.errors stop_trigger=trigger stopped_by=by "
    "corrections#=ending.corrections final_weights=ending.weights final_bias=ending.bias"
)
SQL_TYPES = frozendict({"#": "BIGINT", "~": "DOUBLE PRECISION", "?": "BOOLEAN"})


def format_json_field(dialect: str, table: str, path: str) -> str:
    """Return the SQL expression for the dotted JSON `path` in the `entry` column of `table`."""
    if dialect == "sqlite":
        return f"json_extract({table}.entry, '$.{path}')"
    # PostgreSQL's text cannot contain NUL, and one in any entry would make the view fail. Escaped backslashes are
    # replaced by a placeholder first, so that text that merely contains the characters of the escape is unchanged.
    protected = rf"replace({table}.entry, E'\\\\', chr(1))"
    sanitized = rf"replace(replace({protected}, E'\\u0000', E'\\ufffd'), chr(1), E'\\\\')"
    return f"({sanitized}::json #>> '{{{path.replace('.', ',')}}}')"


def _format_columns(dialect: str, table: str, columns: str) -> list[str]:
    """Return the select list for `columns`, which uses the notation of `VIEWS`."""
    select_list = []
    for column in columns.split():
        suffixed_name, _, path = column.partition("=")
        name = suffixed_name.rstrip("".join(SQL_TYPES))
        value = format_json_field(dialect, table, f"body.{path or name}")
        if name != suffixed_name:
            value = f"CAST({value} AS {SQL_TYPES[suffixed_name[-1]]})"
        select_list.append(f"{value} AS {name}")
    return select_list


def build_view_queries(
    dialect: str, added_columns: Mapping[str, str] = frozendict(), views: Mapping[str, tuple[str, str]] = VIEWS
) -> dict[str, str]:
    """Return each view's query in `dialect`, by view name. `verify` compares the database with them.

    A later revision passes its own `views`, and `added_columns` by view name. Those come last, as CREATE OR REPLACE
    VIEW requires.
    """
    queries = {}
    for name, (kind, columns) in views.items():
        select_list = [
            "e.number AS entry",
            *([] if name in LEDGER_SCOPED_VIEWS else ["e.run"]),
            *_format_columns(dialect, "e", columns),
            f"{format_json_field(dialect, 'e', 'at')} AS recorded_at",
            f"{format_json_field(dialect, 'e', 'actor')} AS actor",
            *_format_columns(dialect, "e", added_columns.get(name, "")),
        ]
        queries[name] = f"SELECT {', '.join(select_list)} FROM entries e WHERE e.kind = '{kind}'"
    select_list = [
        "e.run",
        *_format_columns(dialect, "e", START_COLUMNS),
        f"{format_json_field(dialect, 'e', 'actor')} AS trained_by",
        f"{format_json_field(dialect, 'e', 'at')} AS started_at",
        *_format_columns(dialect, "s", STOP_COLUMNS),
        f"{format_json_field(dialect, 's', 'at')} AS stopped_at",
        *_format_columns(dialect, "s", added_columns.get("runs", "")),
    ]
    queries["runs"] = (
        f"SELECT {', '.join(select_list)} FROM entries e LEFT JOIN entries s ON s.number = "
        "(SELECT max(m.number) FROM entries m WHERE m.kind = 'run_stopped' AND m.run = e.run) "
        "WHERE e.kind = 'run_started'"
    )
    return queries


def build_postgres_triggers() -> dict[str, tuple[str, str, str]]:
    """Return each trigger's table, event and function body, by trigger name."""
    triggers = {}
    for table, event, condition in [*GUARDS, ("entries", "TRUNCATE", "1 = 1"), ("blobs", "TRUNCATE", "1 = 1")]:
        body = (
            f"BEGIN IF {condition} THEN RAISE EXCEPTION '{APPEND_ONLY_MESSAGE}'; END IF; RETURN coalesce(NEW, OLD); END"
        )
        triggers[f"{table}_guard_{event.lower()}"] = (table, event, body)
    return triggers


def execute_ddl(statement: str) -> None:
    op.execute(sa.text(statement.replace(":", r"\:")))


def upgrade() -> None:
    dialect = op.get_bind().dialect.name
    number_type = sa.BigInteger().with_variant(sa.Integer, "sqlite")
    op.create_table(
        "entries",
        sa.Column("number", number_type, primary_key=True, autoincrement=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("run", number_type),
        sa.Column("test_set", sa.Text),
        sa.Column("leaf_hash", sa.LargeBinary, nullable=False),
        sa.Column("subtree_hashes", sa.LargeBinary, nullable=False),
        sa.Column("entry", sa.Text, nullable=False),
    )
    execute_ddl("CREATE INDEX entries_by_kind ON entries (kind, run, number)")
    execute_ddl("CREATE INDEX entries_by_test_set ON entries (test_set) WHERE test_set IS NOT NULL")
    op.create_table(
        "blobs",
        sa.Column("sha256", sa.Text, primary_key=True),
        sa.Column("chunk", sa.Integer, primary_key=True),
        sa.Column("data", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "live",
        sa.Column("run", number_type, primary_key=True, autoincrement=False),
        sa.Column("epoch", number_type),
        sa.Column("seen_at", sa.Text, nullable=False),
        sa.Column("stop_by", sa.Text),
        sa.Column("stop_why", sa.Text),
    )
    if dialect == "sqlite":
        for table, event, condition in GUARDS:
            execute_ddl(
                f"CREATE TRIGGER {table}_guard_{event.lower()} BEFORE {event} ON {table} WHEN {condition} "
                f"BEGIN SELECT RAISE(ABORT, '{APPEND_ONLY_MESSAGE}'); END"
            )
    else:
        execute_ddl("ALTER TABLE blobs ALTER COLUMN data SET STORAGE EXTERNAL")  # Already compressed.
        for name, (table, event, body) in build_postgres_triggers().items():
            level = "STATEMENT" if event == "TRUNCATE" else "ROW"
            execute_ddl(f"CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql AS $${body}$$")
            execute_ddl(f"CREATE TRIGGER {name} BEFORE {event} ON {table} FOR EACH {level} EXECUTE FUNCTION {name}()")
    for name, query in build_view_queries(dialect).items():
        execute_ddl(f"CREATE VIEW {name} AS {query}")
