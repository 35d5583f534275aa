"""Answers ``importlib.metadata.version("cuda-core")`` with the version whose API the alias offers."""

from importlib.metadata import Distribution
from pathlib import Path

import tenure


class AliasDistribution(Distribution):
    def __init__(self, version: str) -> None:
        self._text = f"Metadata-Version: 2.1\nName: cuda-core\nVersion: {version}\nSummary: Tenure\n"

    def read_text(self, filename: str) -> str | None:
        return self._text if filename == "METADATA" else None

    def locate_file(self, path: object) -> Path:
        return Path(tenure.__file__).parent.parent / str(path)
