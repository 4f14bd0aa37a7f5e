"""The script that Streamlit runs."""

from gpulens_dashboard import serving
from gpulens_dashboard.page import show_page
from gpulens_dashboard.view import Viewer

show_page(serving.settings, Viewer("operator", may_write=True))
