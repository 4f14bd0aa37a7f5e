"""A file of sacct's output."""

import re
from datetime import tzinfo
from pathlib import Path

from gpulens_core.errors import UserError
from gpulens_producers.logs.source import Source
from gpulens_producers.slurm.sacct_json import read_json
from gpulens_producers.slurm.sacct_records import Accounts
from gpulens_producers.slurm.sacct_text import read_text

FIELDS = (
    "JobID,JobIDRaw,Cluster,User,Account,Partition,State,Submit,Start,End,Elapsed,Timelimit,NodeList,NNodes,"
    "ReqTRES,AllocTRES,TotalCPU,MaxRSS,TRESUsageInTot,JobName"
)
COMMAND = f"SLURM_TIME_FORMAT=%s sacct -a -D -P --noconvert -S now-30days -E now -o {FIELDS}"
MAX_CHARS = 2**30  # it is held in memory, and gzip can hide any size


def _whole(source: Source) -> str:
    pieces, size = [], 0
    for piece in source.text():
        if (size := size + len(piece)) > MAX_CHARS:
            raise UserError(
                f"It holds over {MAX_CHARS >> 20} MiB of text. Export a shorter period at a time."
            )
        pieces.append(piece)
    return "".join(pieces)


def read_sacct(path: Path, name: str, zone: tzinfo) -> Accounts:
    """`zone` is that of times that name none."""
    source = Source(name, path, "")
    try:
        text = _whole(source)
        accounts = (
            read_json(text) if text.lstrip()[:1] == "{" else read_text(re.split("\r\n?|\n", text), zone)
        )
        if accounts.rejected and not accounts.records:
            raise UserError(f"No job in it can be read. At {accounts.rejected[0]}.")
    except OSError as error:
        raise UserError(f"Cannot read {name}: {error.strerror}.") from error
    except UserError as error:
        raise UserError(
            f"Cannot import {name}. {error}\nThis writes a file that can be:\n  {COMMAND}"
        ) from None
    accounts.notices += source.notes.notices
    return accounts
