"""The GPU check's pytest plug-in. It skips a file that needs a missing package, and fails a run that tested nothing."""

from collections.abc import Iterable
from pathlib import Path

import pytest

OURS = ("trainer", "tests", "benchmarks")


class SkippableModule(pytest.Module):
    def collect(self) -> Iterable[pytest.Item | pytest.Collector]:
        try:
            return super().collect()
        except self.CollectError as error:
            cause = error.__cause__
            if isinstance(cause, ModuleNotFoundError) and cause.name and cause.name.partition(".")[0] not in OURS:
                pytest.skip(f"{self.name} needs {cause.name}", allow_module_level=True)
            raise


def pytest_pycollect_makemodule(module_path: Path, parent: pytest.Collector) -> pytest.Module:
    return SkippableModule.from_parent(parent, path=module_path)


def pytest_sessionfinish(session: pytest.Session) -> None:
    """To pytest, a run in which every test was skipped is a success."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    assert reporter
    if not session.exitstatus and not session.config.option.collectonly and "passed" not in reporter.stats:
        reporter.write_line("\nNo GPU test ran.")
        session.exitstatus = pytest.ExitCode.NO_TESTS_COLLECTED
