import sys
from types import ModuleType

import pytest

from raytune_reg.data.progress import hidden_progress, progress_bar


def is_shown():
    with progress_bar(range(3), "Reading", 3) as bar:
        return not bar.disable


@pytest.mark.parametrize(("place", "shown"), [("terminal", True), ("notebook", True), ("log file", False)])
def test_bars_show_on_a_terminal_or_in_a_notebook_unless_hidden(place, shown, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: place == "terminal")
    if place == "notebook":
        monkeypatch.setitem(sys.modules, "ipykernel", ModuleType("ipykernel"))
    with hidden_progress(True), hidden_progress(False):
        assert not is_shown()
    with hidden_progress(False):
        assert is_shown() == shown
