"""Format 2: entries have `version` 2, the views omit voided entries, and PostgreSQL keeps no sample of blobs."""

from collections.abc import Callable, Iterable

from alembic import op
from ledger.migrations.versions import format_1

revision = "format_2"
down_revision = "format_1"

# The columns appended to each view, in the notation of `format_1.VIEWS`. Those of `runs` come from the stop entry.
ADDED_COLUMNS = frozendict(
    runs="stop_best_epoch#=ending.best_epoch",
    evaluations="average_precision~=figures.average_precision.value ks~=figures.ks.value brier~=figures.brier.value",
    threshold_shifts="proposal# proposed_by",
    scored_batches="is_trial? reason",
)

ADDED_VIEWS = frozendict(
    voids=("voided", "target# target_kind reason"),
    subject_erasures=("subject_erased", "model reason"),
    attachments=("attached", "attachment# model file_name title"),
)
VOIDABLE_VIEWS = ("threshold_shifts", "evaluations", "deployments", "retirements", "attachments")

# Lets a role that may erase blobs, but does not own the table, remove the dead rows. It runs with its owner's
# privileges, so it accepts only a `blobs` table in a schema where that owner created this function.
CREATE_REWRITE_FUNCTION = """
CREATE OR REPLACE FUNCTION rewrite_blobs(target regclass) RETURNS void LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT has_table_privilege(session_user, target, 'DELETE') OR NOT EXISTS (
        SELECT FROM pg_class c JOIN pg_proc p ON p.pronamespace = c.relnamespace
        WHERE c.oid = target AND relname = 'blobs' AND proname = 'rewrite_blobs'
        AND pg_get_userbyid(proowner) = current_user
    ) THEN
        RAISE insufficient_privilege;
    END IF;
    EXECUTE 'CLUSTER ' || target::text || ' USING blobs_pkey';
END$$
"""

# The table's owner is exempt: `copy` inserts entries that other roles wrote, and an owner could drop the trigger.
ROLE_TRIGGER_NAME = "entries_guard_database_role"
ROLE_TRIGGER_BODY = (
    f"BEGIN IF {format_1.format_json_field('postgresql', 'NEW', 'database_role')} IS DISTINCT FROM session_user::text "
    "AND NOT pg_has_role(session_user, (SELECT relowner FROM pg_catalog.pg_class WHERE oid = TG_RELID), 'MEMBER') "
    "THEN RAISE insufficient_privilege USING MESSAGE = 'database_role of the entry is not session_user'; END IF; "
    "RETURN NEW; END"
)


# A subject erasure names its replacement blobs too, but before its body, so that they stay guarded.
DELETE_TRIGGER_NAME = "blobs_guard_delete"
NOT_ERASED = (
    f"{format_1.NOT_ERASED} AND NOT EXISTS (SELECT 1 FROM entries WHERE kind = 'subject_erased' "
    "AND entry LIKE '%\"changes\":%' || OLD.sha256 || '%')"
)


def build_postgres_triggers() -> dict[str, tuple[str, str, str]]:
    """Return each trigger's table, event and function body, by trigger name."""
    triggers = format_1.build_postgres_triggers()
    table, event, body = triggers[DELETE_TRIGGER_NAME]
    triggers[DELETE_TRIGGER_NAME] = (table, event, body.replace(format_1.NOT_ERASED, NOT_ERASED))
    return {**triggers, ROLE_TRIGGER_NAME: ("entries", "INSERT", ROLE_TRIGGER_BODY)}


def build_view_queries(dialect: str) -> dict[str, str]:
    """Return each view's query in `dialect`, by view name. `verify` compares the database with them."""
    queries = format_1.build_view_queries(dialect, ADDED_COLUMNS, format_1.VIEWS | ADDED_VIEWS)
    for name in VOIDABLE_VIEWS:
        queries[name] += f" AND e.number NOT IN (SELECT target FROM ({queries['voids']}) v)"
    return dict(queries)


def replace_views(names: Iterable[str], build_queries: Callable[[str], dict[str, str]]) -> None:
    """Create or replace the views `names`, with the queries that `build_queries` returns for the dialect."""
    dialect = op.get_bind().dialect.name
    queries = build_queries(dialect)
    for name in names:
        if dialect == "sqlite":
            format_1.execute_ddl(f"DROP VIEW IF EXISTS {name}")
            format_1.execute_ddl(f"CREATE VIEW {name} AS {queries[name]}")
        else:  # Unlike DROP VIEW, this keeps the view's grants and the users' views that depend on it.
            format_1.execute_ddl(f"CREATE OR REPLACE VIEW {name} AS {queries[name]}")


def upgrade() -> None:
    replace_views(dict.fromkeys((*ADDED_COLUMNS, *ADDED_VIEWS, *VOIDABLE_VIEWS)), build_view_queries)
    if op.get_bind().dialect.name == "sqlite":
        format_1.execute_ddl(f"DROP TRIGGER IF EXISTS {DELETE_TRIGGER_NAME}")
        format_1.execute_ddl(
            f"CREATE TRIGGER {DELETE_TRIGGER_NAME} BEFORE DELETE ON blobs WHEN {NOT_ERASED} "
            f"BEGIN SELECT RAISE(ABORT, '{format_1.APPEND_ONLY_MESSAGE}'); END"
        )
    else:
        body = build_postgres_triggers()[DELETE_TRIGGER_NAME][2]
        format_1.execute_ddl(
            f"CREATE OR REPLACE FUNCTION {DELETE_TRIGGER_NAME}() RETURNS trigger LANGUAGE plpgsql AS $${body}$$"
        )
        # `pg_stats` would show small blobs, even erased ones. Setting the same type deletes the column's statistics
        # without a table rewrite, and resets its storage mode.
        format_1.execute_ddl("ALTER TABLE blobs ALTER COLUMN data SET STATISTICS 0, ALTER COLUMN data TYPE bytea")
        format_1.execute_ddl("ALTER TABLE blobs ALTER COLUMN data SET STORAGE EXTERNAL")
        format_1.execute_ddl(CREATE_REWRITE_FUNCTION)
        format_1.execute_ddl(
            f"CREATE OR REPLACE FUNCTION {ROLE_TRIGGER_NAME}() RETURNS trigger LANGUAGE plpgsql "
            f"AS $${ROLE_TRIGGER_BODY}$$"
        )
        format_1.execute_ddl(
            f"CREATE TRIGGER {ROLE_TRIGGER_NAME} BEFORE INSERT ON entries "
            f"FOR EACH ROW EXECUTE FUNCTION {ROLE_TRIGGER_NAME}()"
        )
