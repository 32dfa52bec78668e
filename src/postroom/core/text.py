"""Users' text, made fit for the places where AWS restricts it."""

import hashlib


def byte_length(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="surrogatepass"))


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()


def key_part(text: str) -> str:
    """Stands for `text` inside a stored key: readable when short, and never equal for two texts."""
    return f"={text}" if byte_length(text) <= 512 else f"~{digest(text)}"


def clipped(text: str, length: int) -> str:
    """Valid Unicode of bounded length. The middle goes, since a traceback's point is at its end."""
    if len(text) > length:
        text = f"{text[: length // 2]} [...] {text[-length // 2 :]}"
    return text.encode(errors="backslashreplace").decode()


def is_unicode(text: str) -> bool:
    """False for a str with a lone surrogate, which no encoding can carry."""
    try:
        return text.isascii() or bool(text.encode())
    except UnicodeEncodeError:
        return False
