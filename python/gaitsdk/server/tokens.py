"""Finding the server's tokens in the environment or in a private file, which is generated if absent."""

import os
import secrets
from contextlib import suppress
from pathlib import Path

from gaitsdk.errors import InvalidArgument
from gaitsdk.io.atomic import write_atomically
from gaitsdk.server.settings import Tokens

FULL_TOKEN_VARIABLE, IDENTIFY_TOKEN_VARIABLE = "GAITSDK_TOKEN", "GAITSDK_IDENTIFY_TOKEN"


def generate_tokens() -> Tokens:
    """Return two new tokens of 256 random bits."""
    return Tokens(secrets.token_urlsafe(32), secrets.token_urlsafe(32))


def read_environment_tokens() -> Tokens | None:
    """Return the tokens in the environment, or None if `GAITSDK_TOKEN` is unset or empty."""
    full = os.environ.get(FULL_TOKEN_VARIABLE)
    return Tokens(full, os.environ.get(IDENTIFY_TOKEN_VARIABLE) or None) if full else None


def load_token_file(path: Path) -> Tokens:
    """Read `NAME=VALUE` lines from `path`, after creating it with mode 0600 if it does not exist.

    `GAITSDK_IDENTIFY_TOKEN` in the environment takes precedence over the file's.

    Raises:
        InvalidArgument: Other users can access the file, or it has no valid token.
    """
    if not path.exists():
        tokens = generate_tokens()
        # Another server may create the file first.
        with suppress(FileExistsError), write_atomically(path, overwrite=False) as file:
            file.write(f"{FULL_TOKEN_VARIABLE}={tokens.full}\n".encode())
            file.write(f"{IDENTIFY_TOKEN_VARIABLE}={tokens.identify}\n".encode())
    if os.name == "posix" and path.stat().st_mode & 0o007:
        raise InvalidArgument(
            f"Other users can access {str(path)!r}. Delete it to have new tokens generated."
        )
    lines = (line.partition("=") for line in path.read_text("utf-8-sig", "replace").splitlines())
    values = {name.strip(): value.strip() for name, _, value in lines}
    if not values.get(FULL_TOKEN_VARIABLE):
        raise InvalidArgument(
            f"{str(path)!r} has no line {FULL_TOKEN_VARIABLE}=. Delete it to have one generated."
        )
    identify = os.environ.get(IDENTIFY_TOKEN_VARIABLE) or values.get(IDENTIFY_TOKEN_VARIABLE)
    return Tokens(values[FULL_TOKEN_VARIABLE], identify or None)
