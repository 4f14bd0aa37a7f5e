"""A runbook. It needs no store, so an alert's link works even while that is out of reach."""

import streamlit as st

from gpulens_dashboard.runbooks import runbook_html
from gpulens_dashboard.view import View


def show(view: View) -> None:
    st.html(runbook_html(st.query_params.get("runbook", ""), view.runbook_link))
