"""The texts by which a run knows its images."""

import re


def without_decoding(fingerprint: str) -> str:
    """Drop the decoding from a fingerprint, as files are the same images however they are decoded."""
    return re.sub(r", (\d+ channels|downscaled to)[^:]*", "", fingerprint)
