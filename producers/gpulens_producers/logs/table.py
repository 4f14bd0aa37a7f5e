"""Lines of a table as cells, under whichever header stands above them."""

import io
import re
from collections.abc import Iterable, Iterator

import polars as pl

from gpulens_producers.logs.cut import is_whole_label, is_whole_value
from gpulens_producers.logs.fields import COMMON, Vocabulary, key
from gpulens_producers.logs.header import Header, cell_column, given_header, parse_header, with_units
from gpulens_producers.logs.notes import Notes
from gpulens_producers.logs.options import ReadOptions
from gpulens_producers.logs.units import highest_cell

HEADER_SEARCH_LINES = 500
_MAX_HEADER_TRIES = 1000  # for each piece of a file, so that a flood of other text stays quick
_NUMERIC_CELL = r'(?:^|[,;\t|])[\s"]*-?\d+(?:[^A-Za-z\d]|$)'
# Scripts often append --query-compute-apps to the same file, and its rows would pass for samples.
_PROCESS_HEADER = r"(?:^|, )(?:pid|process_name|used_gpu_memory)(?:,| \[MiB\]|$)"
_PROCESSES = -1  # in place of a header's number
_SPREADSHEET_ERROR = r"^#(?:N/A|[A-Z/0]+[!?])"
DRIVER_TROUBLE = r"^(?:Unable to determine the device handle|NVIDIA-SMI has failed|Failed to initialize NVML)"


def first_header(texts: list[str], options: ReadOptions, vocabulary: Vocabulary = COMMON) -> Header | None:
    """The header to start with: the file's own, unless --columns makes sense of more columns."""
    texts = texts[:HEADER_SEARCH_LINES]
    own = next(filter(None, (parse_header(text, options, vocabulary) for text in texts)), None)
    if not options.columns:
        return own
    given = given_header(texts, options)
    return own if own and not _improves(given, own) else given


def _improves(given: Header, own: Header) -> bool:
    return given.width == own.width and len(given.known) > len(own.known)


class TableReader:
    """Follows a file's headers, which may repeat, or change when another run is appended."""

    def __init__(self, header: Header, notes: Notes, options: ReadOptions, vocabulary: Vocabulary = COMMON):
        self._headers = {header: 0}
        self._current = 0
        self._given = header if header.names == options.columns else None
        self._notes = notes
        self._options = options
        self._vocabulary = vocabulary
        self._started = False
        self._rows_before = 0
        stems = {name[:5] for name, field in vocabulary.items() if field.is_reading} | {"value"}
        stems |= {key(name)[:5] for name in options.renames}
        self._stems = "(?i)" + "|".join(sorted(re.escape(stem).replace("_", ".*") for stem in stems))

    def read(self, pieces: Iterable[pl.DataFrame]) -> Iterator[tuple[Header, pl.DataFrame]]:
        """Rows with a column for each known field, and `ordinal`, which also counts the malformed ones."""
        for lines in pieces:
            for (number,), rows in self._under_headers(lines).partition_by("header", as_dict=True).items():
                header = list(self._headers)[number]
                if (cells := self._cells(header, rows)).height:
                    yield header, cells

    def _under_headers(self, lines: pl.DataFrame) -> pl.DataFrame:
        numbers = self._header_numbers(lines)
        header = pl.col("text").replace_strict(numbers, default=None, return_dtype=pl.Int32)
        lines = lines.with_columns(header=header if numbers else pl.lit(None, pl.Int32))
        if not self._started:
            lines = self._without_title(lines)
            self._started = True
        text = pl.col("text")
        is_comment = text.str.starts_with("#") & ~text.str.contains(_SPREADSHEET_ERROR)
        is_row = pl.col("header").is_null() & ~is_comment
        lines = lines.with_columns(pl.col("header").forward_fill().fill_null(self._current), is_row=is_row)
        self._current = lines["header"][-1]
        looks_like_row = pl.col("text").str.contains(r"^\W*\d|[,;\t|]")
        if (lines["header"] == _PROCESSES).any():
            self._notes.notice("Its lists of processes were skipped.")
        lines = lines.filter("is_row", pl.col("header") != _PROCESSES).with_columns(
            ordinal=(looks_like_row & pl.col("counted")).cum_sum().cast(pl.Int64) + self._rows_before - 1
        )
        self._rows_before = lines["ordinal"][-1] + 1 if lines.height else self._rows_before
        return lines

    def _header_numbers(self, lines: pl.DataFrame) -> dict[str, int]:
        """The text of each line that is a header or a row of units, with that header's number."""
        text = pl.col("text")
        # A header has no cell that is a number, which rules out nearly every row at once.
        candidates = (
            lines.select(text, below=text.shift(-1))
            .filter(~text.str.contains(_NUMERIC_CELL))
            .filter(text.str.normalize("NFKC").str.contains(f"{self._stems}|{_PROCESS_HEADER}"))
            .unique("text", keep="first", maintain_order=True)
        )
        numbers = {}
        for line, below in candidates.head(_MAX_HEADER_TRIES).iter_rows():
            if header := parse_header(line, self._options, self._vocabulary):
                if self._given and _improves(self._given, header):
                    header = self._given
                completed = with_units(header, below or "")
                numbers[line] = self._headers.setdefault(completed or header, len(self._headers))
                if completed:
                    numbers[below] = numbers[line]
            elif re.search(_PROCESS_HEADER, line):
                numbers[line] = _PROCESSES
        return numbers

    def _without_title(self, lines: pl.DataFrame) -> pl.DataFrame:
        """What stands above the first header or row is a title, unless it reads as a row after all."""
        start = pl.col("header").is_not_null()
        if self._given:
            start |= pl.col("text").str.contains(_NUMERIC_CELL)
        first = lines.select(start.arg_true().first()).item() or 0
        return lines.with_columns(counted=pl.int_range(pl.len()) >= first)

    def _cells(self, header: Header, rows: pl.DataFrame) -> pl.DataFrame:
        has_quotes = rows["text"].str.contains('"', literal=True).any()
        cells = None if has_quotes or header.width == 1 else _split(rows["text"], header)
        last, beyond = cell_column(header.width - 1), cell_column(header.width)
        if cells is None or cells[last].has_nulls() or cells[beyond].count():
            whole = self._well_formed(header, rows)
            if whole.is_empty():
                return whole
            if cells is None:
                cells = (_split_quoted if has_quotes else _split)(whole["text"], header)
            else:
                cells = cells.filter(rows["line"].is_in(whole["line"].implode()))
            rows = whole
        return self._without_cut_cell(header, rows.hstack(cells.select(list(header.known))))

    def _well_formed(self, header: Header, rows: pl.DataFrame) -> pl.DataFrame:
        troubled = rows["text"].str.contains(DRIVER_TROUBLE)
        rows = self._notes.without(rows, troubled, "nvidia-smi could not reach a GPU or the driver")
        reason = f"not the {header.width} cells that the header names"
        return self._notes.without(rows, ~rows["text"].str.contains(_row_pattern(header)), reason)

    def _without_cut_cell(self, header: Header, rows: pl.DataFrame) -> pl.DataFrame:
        """A last cell that may have been cut short must not pass for a smaller number or another name."""
        column = cell_column(header.width - 1)
        field = header.known.get(column)
        if field is None or not rows["cut"][-1] or rows["text"][-1].endswith(('"', header.separator)):
            return rows
        if field.is_reading:
            is_whole = is_whole_value(rows[column], highest_cell(field))
        elif field.target == "value" and header.is_long:
            metric = rows[header.columns("metric")[0]]
            is_whole = is_whole_value(rows[column].filter(metric.eq_missing(metric[-1])))
        elif is_whole_label(rows[column]):
            return rows
        else:
            return self._notes.without(rows, rows["cut"], "cut short")
        if is_whole:
            return rows
        self._notes.cut_value(rows["line"][-1])
        return rows.with_columns(pl.when(~pl.col("cut")).then(column))


def _row_pattern(header: Header) -> str:
    mark = f"[{header.separator}]"
    cell = rf'(?: *"(?:[^"]|"")*" *|[^{header.separator}"]*)'
    return rf"^{cell}(?:{mark}{cell}){{{header.width - 1},{len(header.names) - 1}}}(?:{mark} *)*$"


def _split(texts: pl.Series, header: Header) -> pl.DataFrame:
    """One more column than the header names; a cell that a line lacks is null."""
    names = [cell_column(number) for number in range(header.width + 1)]
    return texts.str.split_exact(header.separator, header.width).struct.rename_fields(names).struct.unnest()


def _split_quoted(texts: pl.Series, header: Header) -> pl.DataFrame:
    """Each line must be one well-formed row, so that a stray quote cannot swallow the next."""
    separator = header.separator
    texts = texts.str.replace_all(f'[{separator}] +"', separator + '"')
    texts = texts.str.replace_all(f'" +[{separator}]', '"' + separator)
    buffer = io.BytesIO()
    texts.to_frame(separator.join(map(cell_column, range(header.width)))).write_csv(
        buffer, quote_style="never"
    )
    return pl.read_csv(
        buffer.getvalue(),
        separator=separator,
        columns=list(header.known),
        infer_schema=False,
        truncate_ragged_lines=True,
    )
