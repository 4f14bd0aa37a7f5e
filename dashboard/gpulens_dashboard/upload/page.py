"""The page that analyzes a log. A file's name goes only through `markup` or into a block of code."""

import re
from typing import Any

import streamlit as st

from gpulens_core.errors import UserError
from gpulens_core.text import printable, size
from gpulens_dashboard import markup, ui
from gpulens_dashboard.runbooks import runbook_html
from gpulens_dashboard.timeline import figure_html
from gpulens_dashboard.upload.outcome import MAX_BYTES, MOST_GPUS, Log, Outcome, diagnose
from gpulens_dashboard.view import View
from gpulens_pipeline.analyze.flags import Flags

_OPEN_CHARTS = 3
_WIDTH = 210
_FLAG, _WHERE_FLAGS_GO = re.compile(r"(^|\s)--[a-z]"), "Flags go under Options, above."


def show(view: View) -> None:
    ui.html(markup.title("Analyze a log"))
    if not view.viewer.may_write:
        ui.html(markup.trouble("This dashboard is read-only, and takes no files. Use `gpulens analyze`."))
        return
    files = st.file_uploader(
        f"Logs of nvidia-smi, DCGM or dmesg, plain or gzipped, up to {size(MAX_BYTES)} in all. "
        "Nothing is kept, and the store does not change.",
        accept_multiple_files=True,
        max_upload_size=MAX_BYTES // 2**20,
    )
    flags = _flags()
    if not files:
        st.session_state.pop("upload-outcome", None)
        return
    outcome = _kept_outcome(view, files, flags)
    if isinstance(outcome, str):
        hint = f" {_WHERE_FLAGS_GO}" if _FLAG.search(outcome) else ""
        ui.html(markup.alarm(f"Nothing was analyzed.{hint}"))
        st.code("\n".join(map(printable, outcome.splitlines())), language=None, wrap_lines=True)
    else:
        _show_outcome(view, outcome)


def _flags() -> Flags:
    """Each is labelled with its flag, by which errors and notes name it."""

    def text(flag: str, example: str, width: int = _WIDTH) -> str | None:
        return st.text_input(f"`--{flag}`", key=flag, placeholder=example, width=width).strip() or None

    def lines(flag: str, example: str) -> tuple[str, ...]:
        typed = st.text_area(f"`--{flag}`, one a line", key=flag, placeholder=example, width=2 * _WIDTH)
        return tuple(filter(None, map(str.strip, typed.splitlines())))

    def choice(flag: str, *choices: str) -> str | None:
        return st.selectbox(f"`--{flag}`", choices, None, key=flag, placeholder="inferred", width=_WIDTH)

    with st.expander("Options, for what a log does not say"), st.container(horizontal=True):
        return Flags(
            job=text("job", "makes the files one job"),
            timezone=text("timezone", "UTC"),
            memory_total=text("memory-total", "such as 80GiB"),
            interval=st.number_input("`--interval`", value=None, placeholder="1 second", width=_WIDTH),
            gpus=st.number_input("`--gpus`", 1, 1024, None, placeholder="inferred", width=_WIDTH),
            date_order=choice("date-order", "dmy", "mdy", "ymd"),
            decimal=choice("decimal", "point", "comma"),
            columns=text("columns", "with no header: timestamp,index,utilization.gpu", 2 * _WIDTH),
            rename=lines("rename", "gpu_temp=temperature.gpu"),
            node=lines("node", "one for all the files, or one for each"),
        )


def _kept_outcome(view: View, files: list[Any], flags: Flags) -> Outcome | str:
    """Or the error. It lives in the visitor's session, and goes with it."""
    asked = [file.file_id for file in files], flags
    if st.session_state.get("upload-outcome", (None,))[0] != asked:
        outcome: Outcome | str
        with st.spinner("Analyzing", show_time=True):
            try:
                outcome = diagnose([Log(file.name, file.getvalue()) for file in files], flags, view.settings)
            except UserError as error:
                outcome = str(error)
            st.session_state["upload-outcome"] = asked, outcome
    kept: Outcome | str = st.session_state["upload-outcome"][1]
    return kept


def _show_outcome(view: View, outcome: Outcome) -> None:
    with st.container(horizontal=True, vertical_alignment="center"):
        ui.html(markup.section(outcome.headline), markup.aside(outcome.extent))
        st.download_button(
            "Download JSON", outcome.json, "analysis.json", "application/json", on_click="ignore"
        )
    for rank, (finding, figure) in enumerate(outcome.findings):
        with st.container(border=True):
            ui.html(markup.verdict(finding, "#runbook-{}".format, view.zone), markup.evidence(finding))
            if figure:
                with st.expander("Charts", expanded=rank < _OPEN_CHARTS):
                    ui.html(figure_html(figure, view.zone))
    if outcome.finding_count > len(outcome.findings):
        ui.html(markup.aside(f"These are the worst {len(outcome.findings)}. The JSON has them all."))
    for title, lines in outcome.sections.items():
        hint = _WHERE_FLAGS_GO if any(map(_FLAG.search, lines)) else ""
        ui.html(markup.section(title, hint), *(f"<div>{markup.text(line)}</div>" for line in lines))
    if outcome.better_command:
        ui.html(markup.aside("To allow more checks, record for some minutes with"))
        st.code(outcome.better_command, "bash", wrap_lines=True)
    if count := outcome.gpus.height:
        note = f"the first {MOST_GPUS} of {count:,}" if count > MOST_GPUS else ""
        ui.html(markup.section("GPUs", note), markup.table(outcome.gpus.head(MOST_GPUS)))
    # On this page, since a link to another would drop the files.
    for kind in dict.fromkeys(finding["kind"] for finding, _ in outcome.findings):
        runbook = f'<div id="runbook-{kind}">{runbook_html(kind)}</div>'
        ui.html(f"<details><summary>Runbook of {kind}</summary>{runbook}</details>")
