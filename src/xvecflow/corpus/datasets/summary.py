"""A dataset's statistics, for the checks, the report and the summary at the end of a run."""

from pathlib import Path

from pydantic import BaseModel

from xvecflow.formats.versioned import Format, read_json, write_json

SUMMARY_FORMAT = Format("dataset-summary", 1, checksummed=True)


class AudioWarning(BaseModel):
    message: str
    utterances: int
    example: str


class DatasetSummary(BaseModel):
    name: str
    synthetic: bool
    utterances: int
    speakers: int
    hours: float
    skipped: int
    skipped_share: float
    reasons: dict[str, int]
    """The number of utterances skipped for each reason."""
    warnings: list[AudioWarning]

    def skipped_in_words(self) -> str:
        reasons = ", ".join(f"{count} {reason}" for reason, count in self.reasons.items())
        return f"{self.skipped} skipped ({reasons})"


def write_summary(path: Path, summary: DatasetSummary) -> None:
    write_json(path, SUMMARY_FORMAT, summary.model_dump())


def read_summary(path: Path) -> DatasetSummary:
    return DatasetSummary(**read_json(path, SUMMARY_FORMAT))
