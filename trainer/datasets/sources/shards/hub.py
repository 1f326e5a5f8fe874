"""Repositories on the Hugging Face Hub, which limits how often it may be asked about its files."""

from dataclasses import dataclass, field
from typing import Any

from trainer.datasets.sources.shards.storage import File, Storage


@dataclass
class HubStorage(Storage):
    """Reads each repository at one commit. Its files cannot change, so one listing serves the whole run."""

    _commits: dict[tuple[str, str, str], str] = field(default_factory=dict)

    def files(self, paths: list[str]) -> list[File]:
        return [self.file(path) for path in paths]  # threads would each ask for the same listing

    def facts(self, path: str) -> dict[str, Any]:
        return self.system.info(self._pinned(path))

    def fetch(self, path: str, start: int, stop: int) -> bytes:
        return super().fetch(self._pinned(path), start, stop)

    def _pinned(self, path: str) -> str:
        from huggingface_hub import HfApi, constants

        found = self.system.resolve_path(path)
        kind, name, revision = key = found.repo_type, found.repo_id, found.revision
        if key not in self._commits:
            api = HfApi(self.system.endpoint, self.system.token)
            info = api.repo_info(name, repo_type=kind, revision=revision, timeout=self.silence)
            self._commits[key] = str(info.sha)
        prefix = constants.REPO_TYPES_URL_PREFIXES.get(kind, "")
        return f"{prefix}{name}@{self._commits[key]}/{found.path_in_repo}"


def open_storage(root: str, patience: float) -> Storage:
    is_repository = root.startswith("hf://") and not root.startswith("hf://buckets/")
    return HubStorage(root, patience) if is_repository else Storage(root, patience)
