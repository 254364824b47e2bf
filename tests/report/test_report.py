"""The report, in a real browser."""

import shutil

import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

import blendr
from blendr.report.figures import plot_weights
from blendr.submissions.ledger import Ledger
from blendr.workspace import blend_diversity
from tests.helpers.workspaces import add_members


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if path is None:
        pytest.skip("needs Chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


def open_page(browser, path):
    """Open `path`, and assert that it loads without errors, dialogs or further requests."""
    page, problems = browser.new_page(), []
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    for event in ("pageerror", "dialog"):
        page.on(event, lambda payload: problems.append(payload))
    page.on("request", lambda request: request.url.startswith(("data:", path.as_uri())) or problems.append(request.url))
    page.goto(path.as_uri())
    page.wait_for_function("[...document.querySelectorAll('.plotly-graph-div')].every(d => d.querySelector('svg'))")
    assert problems == []
    return page


def test_the_report_loads_offline_sorts_and_escapes_user_text(browser, workspace, cli):
    labels = ["</script><script>alert(1)</script>", "<b>x", "=1+1"]
    ws = add_members(workspace("multiclass", "logloss", labels=labels), names=["=1+1", "m10", "m9"])
    blend = ws.blend()
    ws.submit()
    cli("record", "0.5")
    cli("report")
    page = open_page(browser, ws.root / "report.html")
    assert f"{abs(blend.gain):.2f}%" in page.inner_text("h1")
    assert all(label in page.inner_text("body") for label in labels)
    assert page.locator(".plotly-graph-div").count() == 8
    assert "=1+1" in page.inner_text("#weights-figure")
    for expected in (["=1+1", "m9", "m10"], ["m10", "m9", "=1+1"]):
        page.click("#members th >> text=member")
        assert page.locator("#members td:first-child").all_inner_texts() == expected
    assert (ws.root / "report.html").stat().st_size < 15e6


def test_a_member_named_like_markup_stays_text_in_a_figure(browser, tmp_path):
    names = ["<script>alert(1)</script>", "<a href='x'>y</a>"]
    blend = blendr.blend(dict(zip(names, ([1, 2, 3, 4], [2, 2, 3, 5]), strict=True)), [1, 2, 4, 4], "rmse", "mean", 2)
    plot_weights(blend.weights, blend.fold_weights).write_html(tmp_path / "figure.html")
    assert set(open_page(browser, tmp_path / "figure.html").locator(".ytick").all_text_contents()) == set(names)


@pytest.mark.parametrize(("kind", "metric", "count"), [("regression", "mae", 1), ("ordinal", "qwk", 3)])
def test_a_report_needs_only_members(browser, workspace, kind, metric, count):
    ws = add_members(workspace(kind, metric), count)
    assert "Residuals" in open_page(browser, ws.report()).inner_text("body")


def test_other_methods_are_fitted_only_on_request(workspace):
    ws = add_members(workspace("regression", "rmse"))
    ws.blend(method="mean")
    assert "<td>simplex</td>" not in ws.report().read_text()
    assert "<td>simplex</td>" in ws.report(compare_methods=True).read_text()


def test_tables_cached_by_the_blend_equal_those_from_its_pool(workspace, monkeypatch):
    ws = add_members(workspace("binary", "logloss"))
    info = ws.blend().member.info
    expected = ws.diversity()
    monkeypatch.delattr(blend_diversity, "load_diversity")
    tables = blend_diversity.load_diversity_tables(ws.competition, ws.store, info)
    pd.testing.assert_frame_equal(tables.members, expected.members, atol=0.01)
    pd.testing.assert_frame_equal(tables.correlations, expected.correlations, atol=1e-4)


def test_findings_cover_the_blends_members_and_later_ones(workspace):
    ws = add_members(workspace("regression", "rmse"), names=["first", "second"])
    first = ws.store.load("first")
    ws.add("first_copy", first.oof, first.test)
    ws.blend(method="mean")
    assert ">duplicate<" in ws.report().read_text()
    ws.add("later", first.oof[::-1], first.test)
    assert ">shuffled<" in ws.report().read_text()


def test_cv_score_under_another_metric_is_not_plotted(workspace, cli):
    ws = add_members(workspace("regression", "rmse"))
    ws.blend(method="mean")
    ws.submit()
    cli("record", "0.5")
    assert "no CV score" not in ws.report().read_text()
    Ledger(ws.root).update_entry(1, metric="mae")
    assert "no CV score" in ws.report().read_text()


def test_the_report_never_overwrites_another_kind_of_file(workspace, cli):
    add_members(workspace())
    assert ".html" in cli("report", "--out", "folds.csv", status=2)
