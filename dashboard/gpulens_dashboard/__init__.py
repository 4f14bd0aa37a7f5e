"""Streamlit pages and saved reports, over tested query functions."""
