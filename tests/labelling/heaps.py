"""Heaps of photos whose names tell their classes, and the labelling command at work on them."""

import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import requests

from tests.audit.spoilt import photo, rows_of
from tests.running import environment
from tests.training.frozen import COLOURS


def write_heap(folder, each=20):
    folder.mkdir(parents=True)
    for label, (name, colour) in enumerate(COLOURS.items()):
        for number in range(each):
            photo([label, number], colour).save(folder / f"{name}-{number}.png")
    return folder


def truth(path):
    return Path(path).name.partition("-")[0]


def labels_in(file):
    return {row["path"]: row["label"] for row in rows_of(file)}


def small_backbone(weights):
    return ["audit.backbone=test_vit", f"audit.weights_file={weights}", "audit.size=64", "strategy=cpu"]


@contextmanager
def running(arguments, cwd):
    """Yield the process of a command that serves a page, and the address that it prints."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "encoding": "utf-8"}
    with subprocess.Popen([sys.executable, *arguments], cwd=cwd, env=environment(), **options) as process:
        try:
            printed = ""
            while not (address := re.search(r"http://\S+", printed)):
                printed += (line := process.stdout.readline())
                assert line, printed
            yield process, address[0]
        finally:
            process.kill()


def ask(address, path, change=None, headers=None, **query):
    with requests.Session() as session:
        session.trust_env = False  # no proxy
        method, url = "POST" if change else "GET", address.replace("/?", f"/{path}?")
        return session.request(method, url, params=query, json=change, headers=headers, timeout=60)


def label_a_screen(address, class_of=truth):
    photos = [[each["name"], None, class_of(each["name"])] for each in ask(address, "screen").json()["photos"]]
    assert ask(address, "change", {"photos": photos}).json()["left"] == []
    return photos
