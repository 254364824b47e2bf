"""Every example in the manual."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest

from tests.helpers.workspaces import add_members, write_competition

DOCS = Path(__file__).parents[2] / "docs"
FROM_DATA = ["tutorial", "competition"]
FROM_MEMBERS = ["metrics", "methods", "scores", "grow"]
FROM_A_BLEND = ["store", "importing", "audit", "submissions"]
AS_SCRIPTS = ["pipelines", "stacking", "models", "features", "architecture"]
# These need other machines, or a package index. execution/test_dask.py and .ci/run do the same on this one.
ELSEWHERE = ["clusters", "contributing", "installing"]
IN_OWN_TESTS = ["recipes", "code-competitions"]  # by test_recipes.py and prediction/test_export.py


def read_examples(page):
    return re.findall(r"```(\w+)\n(.*?)```", (DOCS / f"{page}.md").read_text(encoding="utf-8"), re.S)


def test_no_page_with_examples_is_missed():
    pages = {path.stem for path in DOCS.glob("*.md") if read_examples(path.stem)}
    assert pages == {*FROM_DATA, *FROM_MEMBERS, *FROM_A_BLEND, *AS_SCRIPTS, *ELSEWHERE, *IN_OWN_TESTS}


@pytest.mark.parametrize("page", FROM_DATA + FROM_MEMBERS + FROM_A_BLEND)
def test_the_examples_run(cli, working_directory, workspace, page):
    if page in FROM_DATA:
        write_competition(working_directory.parent / "data")
    elif page in FROM_MEMBERS:
        add_members(workspace())
    else:
        add_members(workspace(), names=["lgbm"]).blend(method="mean")
    for language, code in read_examples(page):
        if language == "python":
            exec(code, {})
            continue
        for line in code.splitlines():
            cli(*shlex.split(line, comments=True)[1:])
            if line.startswith("blendr init"):  # one quick script in place of them all
                shutil.rmtree("pipelines")
                Path("pipelines").mkdir()
                Path("pipelines/one.py").write_text("import blendr\nblendr.open().train('m0', blendr.models.Linear())")


@pytest.mark.parametrize("page", AS_SCRIPTS)
def test_the_examples_run_as_a_pipeline(workspace, page):
    ws = workspace("regression", "rmse", rows=120, folds=2)
    pd.read_csv("../data/train.csv")[:20].assign(a=0.5).to_csv("original.csv", index=False)
    codes = [code for _, code in read_examples(page)]
    for module_code in [code for code in codes if code.startswith("# pipelines/_")]:
        Path(module_code.split()[1]).write_text(module_code)
    Path("pipelines/manual.py").write_text("\n".join(codes))
    run = ws.run("manual")
    assert run.failed == {}
    assert run.members


def test_api_reference_matches_the_docstrings():
    pytest.importorskip("docstring_parser")
    render_reference = runpy.run_path(str(DOCS / "generate_api.py"))["render_reference"]
    assert (DOCS / "api.md").read_text(encoding="utf-8") == render_reference()


def test_link_targets_exist():
    for page in [DOCS.parent / "README.md", *DOCS.glob("*.md")]:
        for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / link).exists(), (page.name, link)


def test_linked_headings_exist():
    for page in [*DOCS.glob("*.md"), *DOCS.parent.glob("*.md")]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#([^)]+)", page.read_text(encoding="utf-8")):
            headings = re.findall(r"^#+ (.+)", (page.parent / (path or page.name)).read_text(encoding="utf-8"), re.M)
            anchors = {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
            assert anchor in anchors, (page.name, path)
