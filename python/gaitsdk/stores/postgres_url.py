"""Parsing of PostgreSQL URLs. The schema is resolved on the client, because a pooler may ignore `options`."""

import re
from typing import NamedTuple
from urllib.parse import quote, unquote

import psycopg
from psycopg.conninfo import conninfo_to_dict

from gaitsdk.errors import InvalidArgument

# PostgreSQL truncates a longer identifier, so two schema names could refer to one schema.
_MAX_IDENTIFIER_BYTES = 63
# In `options`, whitespace separates arguments unless a backslash escapes it.
_SEARCH_PATH_OPTION = re.compile(r"(?<!\S)(?:-c\s*|--)(?i:search[_-]path)=((?:\\.|[^\s\\])*)")
_SEARCH_PATH_ENTRY = re.compile(r'"((?:""|[^"])*)"|([^\s,]+)')


class ParsedUrl(NamedTuple):
    """A URL, split into what libpq receives and what selects the schema."""

    parameters: dict[str, str]
    # The schemas to search, in order. None if the URL and the `schema` argument name none.
    search_path: list[str] | None
    # For messages. It contains no password.
    display_name: str
    # Opens the same gallery without a `schema` argument.
    location: str


def parse_url(url: str, schema: str | None) -> ParsedUrl:
    """Parse a libpq URL that may have a `schema` query parameter.

    Raises:
        InvalidArgument: The URL is malformed, or the schema is invalid or has conflicting values.
    """
    address, _, query = url.partition("?")
    fields = query.split("&") if query else []
    schemas = [unquote(field.partition("=")[2]) for field in fields if field.startswith("schema=")]
    query = "&".join(field for field in fields if not field.startswith("schema="))
    parameters = _parse_parameters(address, query)
    options, search_path = split_search_path(parameters.get("options", ""))
    if search_path is not None:
        parameters["options"] = options
    schemas += [] if schema is None else [schema]
    if schemas:
        names = dict.fromkeys(map(_validate_schema, [*schemas, *(search_path or [])[:1]]))
        if len(names) > 1:
            raise InvalidArgument(
                f"The schema has conflicting values: {', '.join(map(repr, names))}. Give only one of the "
                "schema argument, the URL's schema parameter and the search_path in its options."
            )
        search_path = list(names)
        url = f"{address}?{query and query + '&'}schema={quote(search_path[0], safe='')}"
    user, host, port, database = (parameters.get(key, "") for key in ("user", "host", "port", "dbname"))
    name = f"postgresql://{user and user + '@'}{host}{port and ':' + port}/{database}"
    name += f"?schema={search_path[0]}" if search_path else ""
    return ParsedUrl(parameters, search_path, repr(name), url)


def split_search_path(options: str) -> tuple[str, list[str] | None]:
    """Return libpq's `options` without its search_path setting, and the schemas of that setting or None."""
    values = _SEARCH_PATH_OPTION.findall(options)
    if not values:
        return options, None
    return _SEARCH_PATH_OPTION.sub("", options).strip(), parse_search_path(
        re.sub(r"\\(.)", r"\1", values[-1])
    )


def parse_search_path(value: str) -> list[str]:
    """Return the schema names in a search_path value, case-folded and truncated as PostgreSQL does."""
    names = (
        quoted.replace('""', '"').encode() or unquoted.encode().lower()
        for quoted, unquoted in _SEARCH_PATH_ENTRY.findall(value)
    )
    return [name[:_MAX_IDENTIFIER_BYTES].decode(errors="ignore") for name in names if name]


def quote_identifier(name: str) -> str:
    """Quote `name` for SQL. Punctuation is escaped, so that no character is read as a placeholder."""
    escaped = re.sub(r"[^\w\x80-\U0010ffff]", lambda match: f"\\{ord(match[0]):04X}", name)
    return f'"{name}"' if escaped == name else f'U&"{escaped}"'


def _validate_schema(schema: object) -> str:
    if not (
        isinstance(schema, str) and schema.isprintable() and 0 < len(schema.encode()) <= _MAX_IDENTIFIER_BYTES
    ):
        raise InvalidArgument(
            f"schema must be printable text of 1 to {_MAX_IDENTIFIER_BYTES} bytes in UTF-8."
        )
    return schema


def _parse_parameters(address: str, query: str) -> dict[str, str]:
    malformed_url = InvalidArgument(
        "The PostgreSQL URL is malformed. Write postgresql://user:password@host:port/database, "
        "and percent-encode any of @ / ? % in the password."
    )
    scheme, _, remainder = address.partition("://")
    try:
        parsed = conninfo_to_dict(f"{scheme.lower()}://{remainder}{query and '?' + query}")
    except (psycopg.Error, ValueError):
        raise malformed_url from None
    parameters = {key: str(value) for key, value in parsed.items()}
    host, port, database = (parameters.get(key, "") for key in ("host", "port", "dbname"))
    # An unescaped @ or / moves part of the password into a component that messages include.
    if remainder.count("@") > 1 or "@" in host[1:] + database or port.strip("0123456789,"):
        raise malformed_url
    return parameters
