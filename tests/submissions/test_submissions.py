"""Writing, checking, recording and uploading submissions."""

import gzip
import hashlib
import importlib.util
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import blendr
from tests.helpers.workspaces import write_competition

IDS = ["9E2645222231", "007", "07", "7", "1e5", "0030e86", "1234567890123456789", "1234567890123456788", "NA", "a,b"]


def read_text_table(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


@pytest.fixture
def ws(workspace):
    result = workspace(metric="logloss")
    result.add("m", 1 / (1 + np.exp(-result.X.a)), 1 / (1 + np.exp(-result.X_test.a)))
    return result


def test_ids_keep_the_samples_spelling_and_order(working_directory):
    data = working_directory.parent / "data"
    _, test = write_competition(data, rows=20)
    test.assign(id=IDS).drop(columns="y").to_csv(data / "test.csv", index=False)
    pd.DataFrame({"y": 0.5, "id": IDS[::-1]}).to_csv(data / "sample_submission.csv", index=False)
    ws = blendr.init(data, "auc")
    ws.add("m", ws.X.a, np.arange(10) / 3)
    written = read_text_table(ws.submit("m"))
    assert list(written) == ["y", "id"]
    assert written.id.tolist() == IDS[::-1]
    assert written.y.astype(float).tolist() == (np.arange(10) / 3)[::-1].tolist()


@pytest.mark.parametrize("labels", [["None", "NA", "High"], ["a b", "c,d", "e"], [-1, 1], [False, True]])
def test_labels_are_written_as_they_were_read(working_directory, labels):
    data = working_directory.parent / "data"
    train, test = write_competition(data, "binary", labels=labels)
    ws = blendr.init(data, "accuracy")
    probabilities = (
        0.1 / len(labels) + 0.9 * (side.y.astype(str).to_numpy()[:, None] == ws.classes) for side in (train, test)
    )
    ws.add("m", *probabilities)
    assert read_text_table(ws.submit("m")).y.tolist() == test.y.astype(str).tolist()


def test_class_columns_follow_the_sample_even_for_a_rare_class(working_directory):
    data = working_directory.parent / "data"
    train, _ = write_competition(data, "multiclass", labels=list(range(12)))
    train.assign(y=np.where((train.y == 2) & (train.y.eq(2).cumsum() > 2), 3, train.y)).to_csv(data / "train.csv")
    sample = read_text_table(data / "sample_submission.csv")
    sample[sorted(sample)].to_csv(data / "sample_submission.csv", index=False)
    ws = blendr.init(data, "auc")
    test = np.random.default_rng(0).dirichlet(np.ones(12), 150)
    ws.add("m", np.full((300, 12), 1 / 12), test)
    written = pd.read_csv(ws.submit("m"))
    assert list(written) == sorted(sample)
    np.testing.assert_allclose(written[[f"y_{k}" for k in range(12)]], test)


def test_ranked_labels_share_a_cell(cli, working_directory):
    write_competition(working_directory.parent / "data", "ordinal", labels=list("abcd"))
    ws = blendr.init(working_directory.parent / "data", "map@3")
    ws.add("m", np.tile([0.1, 0.4, 0.2, 0.3], (300, 1)), np.tile([0.1, 0.4, 0.2, 0.3], (150, 1)))
    written = read_text_table(ws.submit("m"))
    assert set(written.y) == {"b d c"}
    written.assign(y=["a b c d", "a e", *written.y[2:]]).to_csv("s.csv", index=False)
    assert "2 rows: 1 ('a b c d'), 2 ('a e')" in cli("check", "s.csv", status=2)


@pytest.mark.parametrize(
    ("corrupt", "cause"),
    [
        (lambda frame: frame.drop(3).to_csv(index=False), "lacks 1 of the sample's ids: 'r303'"),
        (
            lambda frame: frame.assign(id=frame.id.replace("r301", "r300")).to_csv(index=False),
            "repeats an id in row 2 ('r300')",
        ),
        (lambda frame: frame.assign(id=frame.id.replace("r304", "R304")).to_csv(index=False), "row 5 ('R304')"),
        (lambda frame: frame.assign(y=["", "inf", *frame.y[2:]]).to_csv(index=False), "2 rows: 1 (''), 2 ('inf')"),
        (lambda frame: frame.assign(y=[*frame.y[:-1], "1.5"]).to_csv(index=False), "row 150 ('1.5')"),
        (lambda frame: frame.assign(y="0,5").to_csv(index=False), "no finite number in 150 rows"),
        (lambda frame: frame.to_csv(), "which the sample does not"),
        (lambda frame: frame.rename(columns=str.upper).to_csv(index=False), "lacks the column 'id', 'y'"),
        (lambda frame: frame.to_csv(index=False, sep=";"), "not by commas"),
        (lambda frame: "Final\n" + frame.to_csv(index=False), "above the header"),
    ],
)
def test_check_names_the_invalid_part(cli, ws, corrupt, cause):
    valid_table = read_text_table(ws.submit("m"))
    valid_table[::-1].to_csv("good.csv", index=False)
    assert cli("check", "good.csv", "--json")["ok"]
    Path("bad.csv").write_text(corrupt(valid_table))
    assert cause in cli("check", "bad.csv", status=2)


def test_a_wrong_submission_never_appears(cli, ws):
    member = ws.load("m")
    member.name, member.arrays["test_answers"] = "bad", member.test + 1
    ws.store.save(member)
    assert "was not written" in cli("submit", "bad", "--out", "s.csv", status=2)
    assert not Path("s.csv").exists()
    assert ws.history() == []


def test_any_past_submission_rebuilds_byte_for_byte(cli, ws):
    ws.add("n", np.full(300, 0.5), np.full(150, 0.5))
    blend = ws.blend(method="mean")
    first = Path(cli("submit", "--out", "s.csv", "-m", "first", "--json")["file"]).read_bytes()
    ws.blend("m", method="mean")
    assert ws.submit(blend, "same.csv").read_bytes() == first != ws.submit(out="s.csv").read_bytes()
    assert gzip.decompress(ws.submit(blend, "s.csv.gz").read_bytes()) == first
    cli("remove", "m", "n", blend.name)
    cli("submit", "--rebuild", 1, "--out", "again.csv")
    assert Path("again.csv").read_bytes() == first
    entry = cli("history", "--json")[0]
    assert entry["sha256"] == hashlib.sha256(first).hexdigest()
    assert entry["message"] == "first"
    assert (entry["weights"], entry["score"]) == ({"m": 0.5, "n": 0.5}, blend.score)


def test_a_leaderboard_score_is_recorded_by_number_name_or_file(cli, ws):
    assert "no submission yet" in cli("record", 0.5, status=2)
    ws.add("n", np.full(300, 0.4), np.full(150, 0.4))
    paths = [ws.submit(name) for name in "mmnn"]
    assert len(set(paths)) == 4
    for arguments in ((1, 0.1), (paths[1], 0.2), (3, -0.3), (0.4,)):
        cli("record", *arguments)
    assert [entry["leaderboard"] for entry in ws.history()] == [0.1, 0.2, -0.3, 0.4]
    assert ws.record("m", 0.7)["number"] == 2
    assert "0.700000" in cli("history")
    assert "not a number" in cli("record", 1, "high", status=2)


def test_output_path_never_destroys_a_file(cli, ws, working_directory):
    os.link(working_directory.parent / "data" / "test.csv", "link.csv")
    for path in (
        "../data/train.csv",
        "../data/sample_submission.csv",
        "link.csv",
        "folds.csv",
        "oof/m.blendr.npz",
        "oof/x.csv",
        "blendr.toml",
        "submissions",
        "submissions/ledger/x.csv",
    ):
        assert "Error" in cli("submit", "m", "--out", path, status=2)
    assert ws.history() == []
    Path("s.csv").write_text("made by hand")
    ws.submit("m", "s.csv")
    assert [path.read_text() for path in Path("submissions/replaced").iterdir()] == ["made by hand"]


class KaggleHandler(BaseHTTPRequestHandler):
    """The three calls of the client's `competition_submit`. A competition's name says how it fails."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.calls.append(request)
        slug = request["competitionName"]
        if self.path.endswith("CreateSubmission"):
            self.send_json(200, {"message": "Successfully submitted", "ref": 77})
        elif slug == "closed":
            self.send_json(403, {"error": {"message": "You must accept the rules"}})
        else:
            self.send_json(200, {"token": "blob", "createUrl": f"http://127.0.0.1:{self.server.server_port}/{slug}"})

    def do_PUT(self):
        self.server.calls.append(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_json(500 if self.path == "/flaky" else 200, {})

    def send_json(self, status, body):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


# Every address that the client knows becomes the mock server's before the client is imported.
MOCK_CLIENT_SCRIPT = """
import sys
from kagglesdk.kaggle_env import _env_to_endpoint as hosts
hosts.update(dict.fromkeys(hosts, sys.argv[1]))
from blendr.cli import main
for options in ("", *(f"--upload --competition {slug} -m hello" for slug in ("open", "closed", "flaky"))):
    sys.argv = f"blendr submit m {options}".split()
    try:
        main()
    except SystemExit as exit_error:
        print("status", exit_error.code or 0, "kaggle" in sys.modules)
"""


@pytest.mark.skipif(importlib.util.find_spec("kaggle") is None, reason="needs the kaggle extra")
def test_only_upload_uploads_and_a_failure_is_an_error(ws, tmp_path):
    with HTTPServer(("127.0.0.1", 0), KaggleHandler) as server:
        server.calls = []
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        env = {key: value for key, value in os.environ.items() if not key.startswith("KAGGLE")}
        env |= dict.fromkeys(("HOME", "USERPROFILE", "KAGGLE_CONFIG_DIR"), str(tmp_path))
        env |= {"KAGGLE_USERNAME": "someone", "KAGGLE_KEY": "made-up", "NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}
        command = [sys.executable, "-c", MOCK_CLIENT_SCRIPT, f"http://127.0.0.1:{server.server_port}"]
        process = subprocess.run(command, env=env, capture_output=True, text=True, check=True)
        server.shutdown()
    statuses = [line for line in process.stdout.splitlines() if line.startswith("status")]
    assert statuses == ["status 0 False", "status 0 True", "status 2 True", "status 2 True"]
    start, sent, create = server.calls[:3]
    assert start["fileName"] == "002_m.csv"
    assert sent == Path("submissions/002_m.csv").read_bytes()
    assert create == {"competitionName": "open", "blobFileTokens": "blob", "submissionDescription": "hello"}
    assert "accept the rules" in process.stderr
    assert [entry.get("uploaded") for entry in ws.history()] == [None, {"competition": "open", "ref": 77}, None, None]


def test_upload_without_the_client_says_how_to_get_it(cli, ws, monkeypatch):
    monkeypatch.setitem(sys.modules, "kaggle", None)
    assert "pip install 'kaggle>=2'" in cli("submit", "m", "--upload", "--competition", "x", status=2)
    assert "go together" in cli("submit", "m", "--upload", status=2)
