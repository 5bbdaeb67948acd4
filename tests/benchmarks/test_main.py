"""The entry point lists the benchmarks, and hands each its options."""

import re
import sys
from pathlib import Path

import pytest

from benchmarks.__main__ import BENCHMARKS, main


@pytest.mark.parametrize("name", BENCHMARKS)
def test_each_benchmark_is_listed_and_prints_its_help(name, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["benchmarks"])
    main()
    first_word = re.search(rf"^  {name} +(\S+)", capsys.readouterr().out, re.M)[1]
    monkeypatch.setattr(sys, "argv", ["benchmarks", name, "--help"])
    with pytest.raises(SystemExit, match="0"):
        main()
    text = capsys.readouterr().out
    assert text.startswith(f"usage: python -m benchmarks {name} ")
    assert f"\n\n{first_word} " in text


def test_the_manual_shows_exactly_the_benchmarks_that_exist():
    pages = (Path(__file__).parents[2] / "docs").glob("*.md")
    manual = "".join(page.read_text(encoding="utf-8") for page in pages)
    shown = re.findall(r"python -m benchmarks[ .]([a-z]\w*)", manual)
    assert set(shown) == set(BENCHMARKS)


def test_an_unknown_name_gets_the_list(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["benchmarks", "engin"])
    with pytest.raises(SystemExit, match=r"(?s)no benchmark named 'engin'.*  engine "):
        main()
