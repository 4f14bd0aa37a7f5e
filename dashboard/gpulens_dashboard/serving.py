"""What the process hands to the script, which Streamlit runs anew for every view."""

from gpulens_core.settings import Settings

settings = Settings()
