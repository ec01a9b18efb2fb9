"""The backups that precede an upgrade on PostgreSQL. Each is a complete ledger in a new schema of the same database.

So the rows do not leave the server, a failed upgrade rolls its backup back, and every role's erasure can name it.
"""

from sqlalchemy import Connection, text

from ledger.store import migrate

_SCHEMA_PREFIX = "trainledger_backup_"
# A comment relates a backup to its ledger, because a name of 63 bytes cannot contain that of the ledger's schema.
_COMMENT_SQL = "'A trainledger backup of the schema ' || current_schema()"
_SET_SEARCH_PATH = text("SELECT set_config('search_path', :schema, true)")
_SELECT_BACKUPS = text(
    f"SELECT nspname FROM pg_namespace WHERE nspname ~ '^{_SCHEMA_PREFIX}[a-z0-9_]+$' "
    f"AND obj_description(oid, 'pg_namespace') = {_COMMENT_SQL} ORDER BY nspname"
)
# The roles that ALTER DEFAULT PRIVILEGES gave a privilege on the current schema or on a relation in it.
_SELECT_GRANTEES = text("""
SELECT DISTINCT grantee::regrole::text FROM (
    SELECT nspowner, nspacl FROM pg_namespace WHERE nspname = current_schema()
    UNION ALL SELECT relowner, relacl FROM pg_class WHERE relnamespace = current_schema()::regnamespace
) AS objects (owner, acl), aclexplode(acl) WHERE grantee NOT IN (0, owner)
""")


def create_backup_schema(connection: Connection, revision: str, label: str) -> str:
    """Copy the ledger, which has `revision`, in the transaction of `connection`, and return the new schema's name.

    `label` is the end of that name, and consists of letters, digits and underscores.
    """
    schema = _SCHEMA_PREFIX + label.lower()
    query = f"SELECT quote_ident(current_schema()), quote_literal({_COMMENT_SQL})"
    source, comment = connection.exec_driver_sql(query).one()
    _execute_verbatim(connection, f"CREATE SCHEMA {schema}; COMMENT ON SCHEMA {schema} IS {comment}")
    connection.execute(_SET_SEARCH_PATH, {"schema": schema})
    migrate.apply_migrations(connection, revision)
    grantees = ", ".join(["PUBLIC", *connection.scalars(_SELECT_GRANTEES)])
    _execute_verbatim(
        connection,
        # `pg_stats` shows a table's values to a role that may read it, even without USAGE on its schema.
        f"REVOKE ALL ON SCHEMA {schema} FROM {grantees}; REVOKE ALL ON ALL TABLES IN SCHEMA {schema} FROM {grantees}; "
        f"INSERT INTO entries TABLE {source}.entries ORDER BY number; "
        f"INSERT INTO blobs TABLE {source}.blobs; INSERT INTO live TABLE {source}.live",
    )
    connection.execute(_SET_SEARCH_PATH, {"schema": source})
    return schema


def list_backup_schemas(connection: Connection) -> list[str]:
    """Return the schemas that `create_backup_schema` created for this ledger. No name needs quoting."""
    return list(connection.scalars(_SELECT_BACKUPS))


def _execute_verbatim(connection: Connection, statements: str) -> None:
    """Execute `statements` without interpreting placeholders, which the name of a schema or a role may resemble."""
    connection.exec_driver_sql(statements, execution_options={"no_parameters": True})
