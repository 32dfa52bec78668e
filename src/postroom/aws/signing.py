"""Signature Version 4 for the one kind of request that the lean client sends: a POST to `/` with no query."""

import hmac
import time
from collections.abc import Mapping
from hashlib import sha256

from botocore.credentials import ReadOnlyCredentials

ALGORITHM = "AWS4-HMAC-SHA256"


class Signer:
    """Signs requests that differ only in their bodies. The names of `headers` must be in lower case."""

    def __init__(self, headers: Mapping[str, str], region: str, service: str) -> None:
        self.headers = headers
        self._region = region
        self.service = service
        self._draft: _Draft | None = None

    def signed(self, body: bytes, credentials: ReadOnlyCredentials) -> dict[str, str]:
        """The headers for this body, with the date, the session token and the signature."""
        draft, second = self._draft, int(time.time())
        if draft is None or draft.second != second or draft.credentials != credentials:
            draft = self._draft = _Draft(self.headers, self._region, self.service, credentials, second)
        return draft.completed(body)


class _Draft:
    """All of a signature that doesn't depend on the body. It serves one second and one set of credentials."""

    def __init__(
        self, headers: Mapping[str, str], region: str, service: str, keys: ReadOnlyCredentials, second: int
    ) -> None:
        self.credentials, self.second = keys, second
        moment = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(second))
        self._headers = {**headers, "x-amz-date": moment}
        if keys.token:
            self._headers["x-amz-security-token"] = keys.token
        names = sorted(self._headers)
        lines = "".join(f"{name}:{' '.join(self._headers[name].split())}\n" for name in names)
        listed, scope = ";".join(names), f"{moment[:8]}/{region}/{service}/aws4_request"
        signing_key = f"AWS4{keys.secret_key}".encode()
        for part in scope.split("/"):
            signing_key = hmac.digest(signing_key, part.encode(), sha256)
        # The canonical request and the string to sign each end with a hash, which `completed` adds.
        self._canonical_request = sha256(f"POST\n/\n\n{lines}\n{listed}\n".encode())
        self._string_to_sign = hmac.new(signing_key, f"{ALGORITHM}\n{moment}\n{scope}\n".encode(), sha256)
        self._authorization = f"{ALGORITHM} Credential={keys.access_key}/{scope}, SignedHeaders={listed}"

    def completed(self, body: bytes) -> dict[str, str]:
        request, signature = self._canonical_request.copy(), self._string_to_sign.copy()
        request.update(sha256(body).hexdigest().encode())
        signature.update(request.hexdigest().encode())
        return self._headers | {"authorization": f"{self._authorization}, Signature={signature.hexdigest()}"}
