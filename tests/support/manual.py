"""The examples in the manual."""

import re
from pathlib import Path


def page(name):
    return (Path(__file__).parents[2] / "docs" / name).read_text(encoding="utf-8")


def examples(name, language):
    return re.findall(rf"```{language}\n(.*?)```", page(name), re.DOTALL)
