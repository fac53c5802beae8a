"""Locating, creating and migrating a gallery's tables in a PostgreSQL schema."""

from gaitsdk.errors import GalleryNotFound, ReadOnlyGallery, StoreError
from gaitsdk.stores import schema as layout
from gaitsdk.stores.postgres_connection import Connection
from gaitsdk.stores.postgres_url import parse_search_path, quote_identifier, split_search_path
from gaitsdk.stores.schema import FORMAT_VERSION, ColumnType, Table

# Every release reads this table first, so it is how an older one recognizes a newer format.
FORMAT_TABLE = Table("gaitsdk_format", {"version": ColumnType.INTEGER}, key="version", format_1_width=1)

_TYPE_NAMES = dict(zip(ColumnType, ("BIGINT", "BOOLEAN", "DOUBLE PRECISION", "TEXT", "BYTEA"), strict=True))
_TABLES = (*layout.TABLES, FORMAT_TABLE)
_FORMAT_2_TABLES = (layout.ATTACHMENTS, layout.PAYLOADS)
_CREATION_LOCK_KEY = int.from_bytes(b"gaitsdk")

# Unlike to_regclass, this bypasses the catalog cache, and finds tables in a schema without USAGE.
_INSPECT_SCHEMAS = f"""
    SELECT nspname::text, has_schema_privilege(namespace.oid, 'USAGE'),
        EXISTS (SELECT FROM pg_class WHERE relnamespace = namespace.oid AND relname = '{FORMAT_TABLE.name}')
    FROM unnest(?::text[]) WITH ORDINALITY AS path (name, position)
    JOIN pg_namespace AS namespace ON nspname = path.name ORDER BY position
"""
_SELECT_GRANTS = """
    SELECT privilege_type, is_grantable, (SELECT rolname::text FROM pg_roles WHERE oid = grantee)
    FROM pg_class, aclexplode(relacl) WHERE pg_class.oid = ?::oid
"""
_SELECT_PUBLICATIONS = """
    SELECT pubname::text FROM pg_publication JOIN pg_publication_rel ON prpubid = pg_publication.oid
    WHERE prrelid = ?::oid AND pg_has_role(pubowner, 'USAGE')
"""
_INSPECT_TABLES = """
    SELECT relname::text, pg_class.oid::bigint, pg_get_userbyid(relowner)::text,
        pg_has_role(relowner, 'USAGE'),
        EXISTS (SELECT FROM pg_index WHERE indrelid = pg_class.oid AND indisprimary)
    FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
    WHERE nspname = ? AND relname = ANY(?::text[])
"""


class GallerySchema:
    """The schema that holds a gallery, or in which one will be created.

    Args:
        connection: An open connection.
        search_path: The schemas to search, or None for the connection's default.
        display_name: The gallery's name in messages.
        create: Whether a missing gallery may be created.

    Raises:
        GalleryNotFound: No schema holds a gallery, and `create` is false.
        StoreError: The role lacks USAGE on the schema.
    """

    def __init__(
        self, connection: Connection, search_path: list[str] | None, display_name: str, *, create: bool
    ) -> None:
        self._connection, self._display_name = connection, display_name
        # `reset_val` is unaffected by a SET that another client of a pooler left in the session.
        ((role, default_path),) = connection.execute(
            "SELECT current_user::text, reset_val FROM pg_settings WHERE name = 'search_path'"
        )
        names = (
            search_path
            or split_search_path(connection.get_startup_options())[1]
            or parse_search_path(default_path)
        )
        names = [role if name == "$user" else name for name in names]
        if not names:
            raise StoreError(f"The search_path of {display_name} is empty. Add ?schema=NAME to the URL.")
        candidates = connection.execute(_INSPECT_SCHEMAS, [names])
        # Prefer a schema with a gallery, then one with USAGE, then the first.
        self.name, has_usage, self.has_gallery = max(
            candidates, key=lambda row: (row[2], row[1]), default=(names[0], True, False)
        )
        self._prefix = quote_identifier(self.name)
        if not has_usage:
            raise StoreError(
                f"Cannot open {display_name}: role {role!r} lacks USAGE on schema {self.name!r}. "
                f"Run GRANT USAGE ON SCHEMA {self._prefix} TO {quote_identifier(role)}."
            )
        if not (self.has_gallery or create):
            raise GalleryNotFound(
                f"There is no gallery in schema {self.name!r} of {display_name}. Check both names."
            )

    def qualify(self, table_name: str) -> str:
        """Return the schema-qualified name as SQL."""
        return f"{self._prefix}.{table_name}"

    def create_tables(self) -> bool:
        """In a READ COMMITTED transaction, create the tables. Return False if another process already has."""
        self._connection.execute_script(f"SELECT pg_advisory_xact_lock({_CREATION_LOCK_KEY})")
        rows = self._connection.execute(_INSPECT_SCHEMAS, [[self.name]])
        if rows and rows[0][2]:
            return False
        statements = [] if rows else [f"CREATE SCHEMA {self._prefix}"]
        statements += map(self._build_create_table, _TABLES)
        statements.append(f"INSERT INTO {self.qualify(FORMAT_TABLE.name)} VALUES ({FORMAT_VERSION})")
        self._connection.execute_script("; ".join(statements))
        return True

    def upgrade_tables(self) -> None:
        """In a write transaction, alter format 1's tables to the current format, and empty the data tables.

        Altering them in place preserves their grants, publications and views.
        """
        rows = self._connection.execute(_INSPECT_TABLES, [self.name, [table.name for table in _TABLES]])
        tables_without_key = {name for name, *_, has_key in rows if not has_key}
        ((_, samples_oid, owner, is_owner, _),) = (row for row in rows if row[0] == layout.SAMPLES.name)
        if not is_owner:
            raise ReadOnlyGallery(
                f"{self._display_name} has format 1, and the first write migrates it, which only the tables' "
                f"owner can do. Make one write as role {owner!r}. Nothing was changed."
            )
        state_table = self.qualify(layout.STATE.name)
        emptied_tables = (layout.IDENTITIES, layout.SAMPLES, layout.MOVES, layout.EDITS)
        statements = [
            # Readers lock the state table first, so altering it first cannot deadlock with them.
            f"ALTER TABLE {state_table} RENAME {layout.FORMAT_1_TOMBSTONE_COLUMN} TO tombstones",
            f"TRUNCATE {', '.join(self.qualify(table.name) for table in emptied_tables)}",
        ]
        for table in _TABLES:
            new_columns = list(table.columns.items())[table.format_1_width :] if table.format_1_width else []
            actions = [f"ADD {_define_column(table, *column)}" for column in new_columns]
            # A publication rejects UPDATE and DELETE until the table has a primary key.
            actions += [f"ADD PRIMARY KEY ({table.key})"] if table.name in tables_without_key else []
            if actions:
                statements.append(f"ALTER TABLE {self.qualify(table.name)} {', '.join(actions)}")
        statements += map(self._build_create_table, _FORMAT_2_TABLES)
        statements += self._build_access_statements(samples_oid, owner)
        statements.append(f"UPDATE {self.qualify(FORMAT_TABLE.name)} SET version = {FORMAT_VERSION}")
        self._connection.execute_script("; ".join(statements))

    def _build_create_table(self, table: Table) -> str:
        columns = ", ".join(_define_column(table, *column) for column in table.columns.items())
        return f"CREATE TABLE {self.qualify(table.name)} ({columns}, PRIMARY KEY ({table.key}))"

    def _build_access_statements(self, template_oid: int, owner: str) -> list[str]:
        """Give the new tables the owner, grants and publications of the table `template_oid`."""
        names = [self.qualify(table.name) for table in _FORMAT_2_TABLES]
        statements = [f"ALTER TABLE {name} OWNER TO {quote_identifier(owner)}" for name in names]
        for privilege, is_grantable, role in self._connection.execute(_SELECT_GRANTS, [template_oid]):
            grantee = "PUBLIC" if role is None else quote_identifier(role)
            suffix = " WITH GRANT OPTION" if is_grantable else ""
            statements.append(f"GRANT {privilege} ON {', '.join(names)} TO {grantee}{suffix}")
        for (publication,) in self._connection.execute(_SELECT_PUBLICATIONS, [template_oid]):
            statements.append(
                f"ALTER PUBLICATION {quote_identifier(publication)} ADD TABLE {', '.join(names)}"
            )
        return statements


def _define_column(table: Table, name: str, column_type: ColumnType) -> str:
    # The state row of a migrated gallery needs its key before it can be updated.
    default = f" DEFAULT {FORMAT_VERSION}" if table is layout.STATE and name == table.key else ""
    return f"{name} {_TYPE_NAMES[column_type]}{default}"
