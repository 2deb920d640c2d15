"""Every example in the README and the manual runs, page by page, and every link leads somewhere."""

import re
import shlex
import shutil
from collections import Counter
from itertools import chain
from pathlib import Path

import pytest

from shardfit.cli import main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    for language, code in re.findall(r"^```(python|sh)\n(.*?)^```", page.read_text(), re.M | re.S):
        if language == "python":
            yield code
            continue
        for line in code.replace("\\\n", " ").splitlines():
            words = shlex.split(line.removeprefix("./run "), comments=True)
            if words[:1] == ["shardfit"]:
                status = re.search(r"# Exits with (\d+)", line)
                yield words[1:], int(status[1]) if status else 0


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def uses_spark(page):
    return bool(re.search(r"spark|--master|flights\.toml", str(list(examples(page))), re.I))


@pytest.mark.filterwarnings("ignore::shardfit.ShardfitWarning")
@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[pytest.mark.spark] * uses_spark(page))
        for page in PAGES
        if any(examples(page))
    ],
)
def test_examples_run(page, tmp_path, monkeypatch, request):
    if uses_spark(page):
        request.getfixturevalue("spark")
    for folder in ("data", "conf"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "runs").as_uri())
    names = {"__name__": "example"}
    for example in examples(page):
        if isinstance(example, str):
            exec(compile(example, page.name, "exec"), names)
        else:
            arguments, status = example
            assert main(arguments) == status, arguments


def test_no_two_pages_save_to_one_folder():
    folders = [set(re.findall(r"\bout/\w+", str(list(examples(page))))) for page in PAGES]
    assert [name for name, pages in Counter(chain(*folders)).items() if pages > 1] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.S)
    for name, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", prose):
        target = page.parent / (name or page.name)
        assert target.exists(), name
        assert not heading or heading in anchors(target), f"{name}#{heading}"


def test_the_readme_shows_what_its_example_prints(capsys, monkeypatch):
    monkeypatch.chdir(ROOT)
    exec(next(code for code in examples(PAGES[0]) if isinstance(code, str)), {})
    _, table, remarks = capsys.readouterr().out.split("\n\n")  # The head names the engine.
    assert f"{table}\n\n{remarks}" in PAGES[0].read_text()


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if page.name not in PAGES[0].read_text()] == []
