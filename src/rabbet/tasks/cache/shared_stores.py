"""The two kinds of shared cache. Both are laid out like the local one, and only the courier opens them."""

import os
import re
from datetime import timedelta
from typing import Any, Protocol

from rabbet.tasks.cache.sharing import S3
from rabbet.tasks.cache.store import entry_name, write_entry

# Far beyond any entry of ours. It keeps a stray file from filling the memory.
_LARGEST_ENTRY = 1 << 31
_REFUSALS = {"AccessDenied", "InvalidAccessKeyId", "SignatureDoesNotMatch", "ExpiredToken", "InvalidToken"}
_OTHER_CODES = {
    "NoSuchBucket": "there is no such bucket",
    "PermanentRedirect": "the bucket is in another region than AWS_REGION",
    "AuthorizationHeaderMalformed": "the bucket is in another region than AWS_REGION",
    "RequestTimeTooSkewed": "this machine's clock is wrong",
    "QuotaExceeded": "it is full",
    "XMinioStorageFull": "it is full",
}


class Fault(Exception):
    """Why a store cannot be used, in words that are safe to show."""


class SharedStore(Protocol):
    """Many threads use it at once."""

    def get(self, key: bytes) -> bytes:
        """Empty if there is no such entry."""

    def put(self, key: bytes, content: bytes) -> None:
        """A reader sees all of it or nothing."""


def open_store(location: str, writes: bool) -> SharedStore:
    return _Bucket(location) if location.startswith(S3) else _Directory(location, writes)


class _Directory:
    def __init__(self, path: str, writes: bool) -> None:
        self._path = path
        try:
            if writes:
                os.makedirs(path, exist_ok=True)
            os.stat(os.path.join(path, os.curdir))
        except OSError as error:
            raise Fault(error.strerror) from None

    def get(self, key: bytes) -> bytes:
        try:
            with open(os.path.join(self._path, entry_name(key)), "rb") as file:
                return file.read() if os.fstat(file.fileno()).st_size < _LARGEST_ENTRY else b""
        except FileNotFoundError:
            return b""
        except OSError as error:
            raise Fault(error.strerror) from None

    def put(self, key: bytes, content: bytes) -> None:
        try:
            write_entry(os.path.join(self._path, entry_name(key)), [content])
        except OSError as error:
            raise Fault(error.strerror) from None


class _Bucket:
    def __init__(self, url: str) -> None:
        try:
            from obstore.store import S3Store
        except ImportError:
            raise Fault("S3 needs an extra: pip install '.[s3]'") from None
        bucket, _, prefix = url.removeprefix(S3).partition("/")
        # A secret that was pasted into a CI system often ends with a line break.
        os.environ |= {name: value.strip() for name, value in os.environ.items() if name.startswith("AWS_")}
        settings = _credentials()
        if endpoint := os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL"):
            if not re.fullmatch(r"https?://\S+", endpoint):
                raise Fault("AWS_ENDPOINT_URL must be a URL that begins with https:// or http://")
            settings["endpoint"] = endpoint.rstrip("/")
        retries: Any = {"max_retries": 2, "retry_timeout": timedelta(seconds=2)}
        # An endpoint that begins with `http:` is the user's own choice.
        self._store = S3Store(
            bucket, prefix=prefix or None, client_options={"allow_http": True}, retry_config=retries, **settings
        )

    def get(self, key: bytes) -> bytes:
        try:
            found = self._store.get(entry_name(key))
        except Exception as error:
            if isinstance(error, FileNotFoundError) and "NoSuchBucket" not in str(error):
                return b""
            raise _fault_of(error) from None
        try:
            return bytes(found.bytes()) if found.meta["size"] < _LARGEST_ENTRY else b""
        except Exception:
            return b""  # It was cut short.

    def put(self, key: bytes, content: bytes) -> None:
        try:
            self._store.put(entry_name(key), content, use_multipart=False)
        except Exception as error:
            raise _fault_of(error) from None


def _credentials() -> dict[str, Any]:
    """obstore reads them from the environment. boto3 knows all other places, and takes 0.2 s to load."""
    if os.environ.get("AWS_ACCESS_KEY_ID"):
        return {}
    import boto3
    from obstore.auth.boto3 import Boto3CredentialProvider

    session = boto3.Session()
    if session.get_credentials() is None:
        return {"skip_signature": True}  # The bucket may be public.
    return {"credential_provider": Boto3CredentialProvider(session)}


def _fault_of(error: Exception) -> Fault:
    """Nothing of the error's text is repeated, since it quotes the request and the server's answer."""
    code = found[1] if (found := re.search(r"<Code>(\w+)</Code>", str(error))) else ""
    status = int(found[1]) if (found := re.search(r"status code: (\d{3})", str(error))) else 0
    if code in _OTHER_CODES or status == 507:
        return Fault(_OTHER_CODES.get(code, "it is full"))
    if code in _REFUSALS or status in (401, 403):
        return Fault("it refuses the credentials, or there are none")
    return Fault(f"it answers with HTTP status {status}" if status else "it cannot be reached")
