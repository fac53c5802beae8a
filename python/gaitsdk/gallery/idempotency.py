"""Idempotency keys: a write's result is committed with the write, so that a retry does not repeat it."""

import hashlib
import hmac
import logging
import time
from collections.abc import Callable
from typing import Any

import msgspec

from gaitsdk.errors import Conflict, InvalidArgument
from gaitsdk.gallery.base import GalleryBase
from gaitsdk.results.serialization import to_jsonable
from gaitsdk.state import mutations
from gaitsdk.state.attachments import AttachmentKind
from gaitsdk.state.records import UNASSIGNED_ID, ChangeSet

_logger = logging.getLogger(__name__)

KEY_LIFETIME_SECONDS = 24 * 3600
MAX_KEY_COUNT = 200_000
MAX_KEY_LENGTH = 255
ERASED_NAME = "(erased)"
# Finding expired keys is a scan, so it is periodic, and reaching `MAX_KEY_COUNT` frees a fraction of them.
_SCAN_INTERVAL_SECONDS, _EVICTION_FRACTION = 600, 0.01
_DIGEST_BYTES = 16
# No name contains NUL, so it can mark an identity id.
_ID_PREFIX = "\0"


class IdempotencyMethods(GalleryBase):
    _next_key_scan_time = 0.0

    def run_once(self, key: str, write: Callable[[], object], *, request: bytes = b"") -> Any:
        """Run `write` in a transaction, unless a call with the same `key` was committed in the last 24 hours.

        The key is committed with the write, so every process that shares the gallery honours it, also after
        a crash. The stored result holds identity ids in place of names. A repeated call therefore gives each
        identity's current name, and "(erased)" for an erased one.

        Args:
            key: A random string of 1 to 255 characters that is unique to this write, such as a UUID.
            write: Calls methods of this gallery and returns their results. Each string in the value that it
                returns must be an identity's name.
            request: Bytes that describe the write, by which a reused key is detected. Only a hash is stored.

        Returns:
            The result of the first call, as converted by `to_jsonable`.

        Raises:
            InvalidArgument: `key` is empty or too long.
            Conflict: `key` was used with another `request`.
        """
        if not isinstance(key, str) or not 0 < len(key) <= MAX_KEY_LENGTH:
            raise InvalidArgument(
                f"The idempotency key must be a string of 1 to {MAX_KEY_LENGTH} characters."
            )
        secret = key.encode(errors="surrogatepass")
        key_digest = hashlib.sha256(secret).digest()[:_DIGEST_BYTES]
        # Keyed by the key, which is not stored, so that a name in the request cannot be found by guessing.
        request_digest = hmac.digest(secret, request, "sha256")[:_DIGEST_BYTES]
        with self.transaction():
            if (payload := self._read_request_payload(key_digest)) is not None:
                if payload[:_DIGEST_BYTES] != request_digest:
                    raise Conflict(
                        "The idempotency key was used for another request. Use a new key for each."
                    )
                _logger.info("A repeated write was answered with its stored result.")
                stored_result = msgspec.json.decode(payload[_DIGEST_BYTES:])
                return to_jsonable(stored_result, convert_string=self._decode_name)
            result = write()
            encoded_result = msgspec.json.encode(to_jsonable(result, convert_string=self._encode_name))
            self._manager.write(lambda: (self._plan_key(key_digest, request_digest + encoded_result), None))
            return to_jsonable(result)

    def _read_request_payload(self, key_digest: bytes) -> bytes | None:
        min_time = time.time() - KEY_LIFETIME_SECONDS
        records = [
            record for record in self._state.attachments.find("header", key_digest) if record.time > min_time
        ]
        return self._manager.read_payloads(records)[records[-1].id] if records else None

    def _plan_key(self, key_digest: bytes, payload: bytes) -> ChangeSet:
        state, now, change = self._state, time.time(), ChangeSet()
        is_full = state.attachments.count(AttachmentKind.REQUEST) >= MAX_KEY_COUNT
        if is_full or now >= self._next_key_scan_time:
            self._next_key_scan_time = now + _SCAN_INTERVAL_SECONDS
            records = state.attachments.find("kind", AttachmentKind.REQUEST)
            eviction_count = 1 + int(_EVICTION_FRACTION * MAX_KEY_COUNT) if is_full else 0
            change.removed_attachments = [
                record.id
                for index, record in enumerate(records)
                if index < eviction_count or record.time <= now - KEY_LIFETIME_SECONDS
            ]
        mutations.append_attachment(
            state, change, AttachmentKind.REQUEST, now, header=key_digest, payload=payload
        )
        return change

    def _encode_name(self, name: str) -> str:
        identity = self._state.find_by_name(name)
        return f"{_ID_PREFIX}{identity.id if identity else UNASSIGNED_ID}"

    def _decode_name(self, text: str) -> str:
        return self._state.names.get(int(text[1:]), ERASED_NAME) if text.startswith(_ID_PREFIX) else text
