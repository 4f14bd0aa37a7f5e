"""What a reader has to tell about one file, besides its samples."""

from dataclasses import dataclass, field

import polars as pl

EXCERPT_CHARS = 120


@dataclass
class Rejection:
    count: int
    line: int  # the first
    text: str


@dataclass
class Notes:
    format: str = ""
    rejected: dict[str, Rejection] = field(default_factory=dict)  # by reason
    ignored: set[str] = field(default_factory=set)  # columns or metrics
    notices: list[str] = field(default_factory=list)
    nodes_with_kernel_log: set[str] = field(default_factory=set)  # also where it told of nothing

    def notice(self, text: str) -> None:
        if text not in self.notices:
            self.notices.append(text)

    def reject(self, reason: str, line: int, text: str, count: int = 1) -> None:
        known = self.rejected.setdefault(reason, Rejection(0, line, excerpt(text)))
        known.count += count

    def without(self, rows: pl.DataFrame, bad: pl.Series, reason: str, shown: str = "text") -> pl.DataFrame:
        """The rows that are not `bad`. The others are counted, with column `shown` as their example.

        Rows that are not `counted`, such as a title above the header, go quietly.
        """
        if not bad.any():
            return rows
        lost = rows.select("line", "counted", example=shown).filter(bad, "counted")
        if lost.height:
            self.reject(reason, lost["line"][0], lost["example"][0] or "", lost.height)
        return rows.filter(~bad)

    def cut_value(self, line: int) -> None:
        self.notice(f"Line {line} has no line end, so its last number may be cut short and was left out.")


def excerpt(text: str) -> str:
    text = text.strip()
    return text if len(text) <= EXCERPT_CHARS else text[: EXCERPT_CHARS - 3] + "..."
