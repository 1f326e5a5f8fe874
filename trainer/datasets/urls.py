"""Text about a URL, made safe to show."""

import re

# A user and a password, which may hold a slash, and a query, which may hold a token or a signature.
_SECRET = re.compile(r"(?<=://)([^/\s]*|[^/@:\s]*:(?!\d+/)[^@\s]*)@|\?\S*=[^\s'\"]*")


def without_secrets(text: str) -> str:
    return _SECRET.sub("", text)
