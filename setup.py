"""pyproject.toml can discover packages or add conf/ from beside them, but not both."""

from setuptools import find_packages, setup

setup(packages=[*find_packages(include=["trainer", "trainer.*"]), "trainer.conf"])
