"""Users' text, made fit for the places where AWS restricts it."""

import hashlib
import unicodedata
from enum import Enum

_READABLE_BYTES = 512
# Controls, bidirectional and other format marks, line separators and lone surrogates
_UNSAFE_CATEGORIES = frozenset({"Cc", "Cf", "Zl", "Zp", "Cs"})


def byte_length(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="surrogatepass"))


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()


def plain(text: str) -> str:
    """The `str` that equals `text`. A subclass, such as an enum, may format itself as something else."""
    return str.__str__(text)


def spellings(key: str) -> list[str]:
    """The key as plain text, then the way that the first release spelled it, if that differs.

    That release formatted keys, so it stored the member `Region.EU` of a `(str, Enum)` as "Region.EU".
    """
    renamed = isinstance(key, Enum) and byte_length(key) <= _READABLE_BYTES
    return list(dict.fromkeys([plain(key), f"{key}"] if renamed else [plain(key)]))


def key_part(text: str) -> str:
    """Stands for `text` inside a stored key: readable when short, and never equal for two texts."""
    return "=" + plain(text) if byte_length(text) <= _READABLE_BYTES else f"~{digest(text)}"


def clipped(text: str, length: int) -> str:
    """Valid Unicode of bounded length. The middle goes, since a traceback's point is at its end."""
    if len(text) > length:
        text = f"{text[: length // 2]} [...] {text[-length // 2 :]}"
    return text.encode(errors="backslashreplace").decode()


def escaped_for_sqs(json_text: str) -> str:
    """The same JSON, without the only two characters that JSON leaves unescaped and SQS refuses."""
    return json_text.replace("\ufffe", "\\ufffe").replace("\uffff", "\\uffff")


def is_unicode(text: str) -> bool:
    """False for a str with a lone surrogate, which no encoding can carry."""
    try:
        return text.isascii() or bool(text.encode())
    except UnicodeEncodeError:
        return False


def visible(text: str, keeping: str = "") -> str:
    """The text with whatever a terminal or a browser would act on spelled out as an escape."""
    if text.isprintable():
        return text
    return "".join(
        ascii(each)[1:-1]
        if unicodedata.category(each) in _UNSAFE_CATEGORIES and each not in keeping
        else each
        for each in text
    )
