"""A log file as bytes, text and numbered lines, a bounded piece at a time."""

import gzip
import io
import re
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl
import webencodings

from gpulens_producers.logs.notes import Notes

CHUNK_BYTES = 32 * 2**20
_READ_BYTES = 2**20  # small enough to stay in the processor's cache while it is decoded and split
_CHUNK_LINES = 250_000
MAX_LINE_CHARS = 65_536
_TOO_LONG = f"longer than {MAX_LINE_CHARS:,} characters"
_GZIP_MAGIC = b"\x1f\x8b"
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]{0,20}[mK]")


def without_colours(text: str) -> str:
    return _COLOUR_CODE.sub("", text) if "\x1b" in text else text


def _split(text: str) -> pl.Series:
    return pl.Series("text", [without_colours(text)]).str.split("\n").explode()


@dataclass
class Source:
    name: str  # as the user gave it
    path: Path
    node: str  # for rows that name none
    node_is_given: bool = False
    notes: Notes = field(default_factory=Notes)
    on_read: Callable[[int], None] = lambda position: None

    def head(self) -> str:
        return next(self._text(_READ_BYTES), "").replace("\0", "")

    def text(self) -> Iterator[str]:
        return self._text(min(_READ_BYTES, CHUNK_BYTES))

    def _text(self, piece_bytes: int) -> Iterator[str]:
        pieces: Iterator[str] = webencodings.iter_decode(self._bytes(piece_bytes), "utf-8")[0]
        return pieces

    def _bytes(self, chunk_bytes: int) -> Iterator[bytes]:
        with self.path.open("rb") as file:
            stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP_MAGIC) else file
            chunk = bytearray()
            try:
                # read1, since read would lose what it had unpacked when it meets damage.
                while piece := stream.read1(chunk_bytes - len(chunk)):
                    chunk += piece
                    if len(chunk) == chunk_bytes:
                        self.on_read(file.tell())
                        yield bytes(chunk)
                        chunk.clear()
            except (EOFError, zlib.error, gzip.BadGzipFile):
                self.notes.notice("The gzip data is cut short or damaged; what came before that was read.")
            yield bytes(chunk)

    def lines(self) -> Iterator[pl.DataFrame]:
        """Frames of the lines that hold something: `line` (from 1), `text`, `cut` and `counted`.

        `cut` marks a last line with no line end, whose writer may have been stopped halfway.
        """
        newlines = io.IncrementalNewlineDecoder(None, translate=True)
        first, rest, size = 1, "", 0
        texts = pl.Series("text", dtype=pl.String)
        for piece in self.text():
            whole, line_end, rest = (rest + newlines.decode(piece.replace("\0", ""))).rpartition("\n")
            rest = rest[: MAX_LINE_CHARS + 1]
            if not line_end:
                continue
            if size >= CHUNK_BYTES or texts.len() >= _CHUNK_LINES:
                yield from self._numbered(texts, first, is_cut=False)
                first, size, texts = first + texts.len(), 0, texts.clear()
            texts.append(_split(whole))
            size += len(whole)
        # The last line stays with those before it, against which it is judged.
        is_cut = not newlines.decode("", final=True)
        yield from self._numbered(texts.append(_split(rest)), first, is_cut=is_cut)

    def _numbered(self, texts: pl.Series, first: int, *, is_cut: bool) -> Iterator[pl.DataFrame]:
        line = pl.int_range(first, first + texts.len())
        cut = (line == first + texts.len() - 1) & is_cut
        lines = texts.to_frame().with_columns(line=line, cut=cut, counted=True).rechunk()
        lines = self.notes.without(lines, lines["text"].str.len_chars() > MAX_LINE_CHARS, _TOO_LONG)
        # Tabs stay, as they may be separators. Spreadsheets save an empty row as bare separators.
        lines = lines.with_columns(pl.col("text").str.strip_chars(" \ufeff"))
        lines = lines.filter(~pl.col("text").str.contains(r'^(?:[\s,;"]*$|```)'))
        if lines.height:
            yield lines
