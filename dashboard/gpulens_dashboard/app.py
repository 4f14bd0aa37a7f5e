"""The script that Streamlit runs. Its one argument is the store."""

import sys

from gpulens_dashboard.page import show_page

show_page(sys.argv[1])
