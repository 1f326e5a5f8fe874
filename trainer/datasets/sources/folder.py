"""Images in a folder for each class, with or without split folders above them."""

from collections.abc import Sequence
from pathlib import Path

from trainer.datasets.manifest import Manifest
from trainer.datasets.options import ImageOptions, flattened
from trainer.datasets.readers import reader
from trainer.datasets.sources.folder_scan import scan_folder


@reader
@flattened("options")
def load_folder(
    root: Path,
    infer_layout: bool = True,
    label_pattern: str | None = None,
    skip_unreadable: bool = False,
    known_classes: Sequence[str] = (),
    *,
    options: ImageOptions,
) -> Manifest:
    """`known_classes` tell a folder of one class, or without training images, from a wrong layout."""
    scan = scan_folder(root, infer_layout, label_pattern, known_classes)
    return Manifest(
        scan.splits,
        str(scan.root),
        scan.warnings,
        scan.classes,
        options=options,
        skip_unreadable=skip_unreadable,
        details={"passed_over": scan.passed_over},
    )
