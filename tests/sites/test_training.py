"""Sites train the rehearsal's model, however they are connected."""

import select
import socket
import socketserver
import stat
import threading

import numpy as np
import polars as pl
import pytest

from support import customers, messages_in, report_of, weights_of


@pytest.mark.parametrize(("method", "error"), [("fedavg", 0), ("secagg", 0), ("aby3", 2e-4)])
def test_sites_give_the_rehearsals_model(sites, cli, tmp_path, method, error):
    group = sites(method=method, kind="mlp", model={"hidden": [8]}, data={"holdout": 0.2})
    logs = group.train("--transcript", "seen")
    cli("run", group.job, "--out", tmp_path / "rehearsal")
    rehearsed = report_of(tmp_path / "rehearsal")
    for name in group.names:
        found = weights_of(group.run(name))
        np.testing.assert_allclose(found, weights_of(tmp_path / "rehearsal"), rtol=0, atol=error)
        report = report_of(group.run(name))
        assert (report["mode"], report["rows"]) == ("site", rehearsed["rows"])
        assert report["guarantee"] == rehearsed["guarantee"]
        assert report["metrics"]["auc"] == pytest.approx(rehearsed["metrics"]["auc"], abs=0.01)
        assert logs[name].index("Disclosed to") < logs[name].index("connected")
    sent, received = (
        group.root / "o1/seen/o1/to-o0.bin",
        group.root / "o0/seen/o0/from-o1.bin",
    )
    assert sent.read_bytes() == received.read_bytes()
    assert stat.S_IMODE(sent.stat().st_mode) == 0o600
    events = group.audit("o1")
    assert len({group.audit(name)[0]["job"] for name in group.names}) == 1
    assert "o0" in [each["peer"] for each in events if each["event"] == "connected"]
    assert any("final model" in each["what"] for each in events if each["event"] == "opened")
    assert events[-1]["bytes_to"]["o0"] == sent.stat().st_size


def test_s7_owners_that_only_dial_out_compute_through_a_relay(sites, cli, tmp_path):
    group = sites(2, method="aby3", servers=["hub"], listening=["hub"])
    group.start("hub", fault=("", "tap the relay"))
    group.start_all("--transcript", "seen", but=["hub"])
    group.finish()
    cli("run", group.job, "--out", tmp_path / "rehearsal")
    np.testing.assert_allclose(
        weights_of(group.run("o1")), weights_of(tmp_path / "rehearsal"), atol=2e-4
    )
    assert not (group.run("hub") / "model").exists()
    assert "the relay 'hub'" in group.log("o0")
    relayed = (group.root / "hub/relayed").read_bytes()
    between = [group.root / "o0/seen/o0" / name for name in ("to-o1.bin", "from-o1.bin")]
    assert len(relayed) > sum(path.stat().st_size for path in between) > 10_000
    messages = [each for path in between for each in messages_in(path)]
    assert not any(payload[:16] in relayed for _, payload in messages if len(payload) >= 16)
    assert b"checkpoints" not in relayed and "checkpoints" in dict(messages)


class _Proxy(socketserver.StreamRequestHandler):
    def handle(self):
        request = list(iter(self.rfile.readline, b"\r\n"))
        self.server.requests.append(b"".join(request).decode())
        try:
            target = socket.create_connection(("127.0.0.1", self.server.only_port))
        except OSError:
            self.wfile.write(b"HTTP/1.1 502 Bad Gateway\r\n\r\n")
            return
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        other = {target: self.connection, self.connection: target}
        with target:
            while data := (source := select.select(list(other), [], [])[0][0]).recv(1 << 16):
                other[source].sendall(data)


def test_an_owner_dials_through_a_connect_proxy(sites):
    group = sites(listening=["o0"])
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Proxy) as proxy:
        proxy.requests, proxy.only_port, proxy.daemon_threads = [], group.ports["o0"], True
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        url = f"http://me:p%40ss@127.0.0.1:{proxy.server_address[1]}"
        group.start("o2", environment={"HTTPS_PROXY": url})
        group.start_all(but=["o2"])
        logs = group.finish()
        proxy.shutdown()
    assert proxy.requests[-1].startswith(f"CONNECT 127.0.0.1:{group.ports['o0']} ")
    assert "Basic bWU6cEBzcw==" in proxy.requests[-1]
    assert "p%40ss" not in logs["o2"]


def test_stats_at_sites_are_the_pooled_ones(sites):
    group = sites()
    group.start_all(command="stats")
    mean = f"{customers(600)['age'].mean():.4g}"
    assert all("600 rows" in log and mean in log for log in group.finish().values())


def test_a_model_that_stays_shared_answers_listed_askers_up_to_a_limit(sites, cli, tmp_path):
    group = sites(method="aby3", privacy={"recipients": [], "askers": ["o1"]})
    group.train()
    for name in group.names:
        assert not (group.run(name) / "model").exists()
        assert [p.name for p in group.run(name).glob("piece/share-*")] == [
            f"share-{name}.safetensors"
        ]
    rows = group.root / "o1/new.csv"
    customers(50, seed=3).drop("y").write_csv(rows)
    assert "party --predict" in cli(
        "predict", group.run("o1"), rows, "--out", tmp_path / "no.csv", status=2
    )
    (group.root / "o2/policy.toml").write_text("max_queries = 80")

    def ask():
        group.start("o0", "--predict", "--asker", "o1")
        group.start("o1", "--predict", "new.csv", "--asker", "o1", "--predictions", "out.csv")
        group.start("o2", "--predict", "--asker", "o1", "--policy", "policy.toml")

    ask()
    group.finish()
    cli("run", group.job, "--out", tmp_path / "rehearsal")
    cli("predict", tmp_path / "rehearsal", rows, "--out", tmp_path / "expected.csv")
    found, expected = pl.read_csv(group.root / "o1/out.csv"), pl.read_csv(tmp_path / "expected.csv")
    np.testing.assert_allclose(found["p_yes"], expected["p_yes"], atol=1e-3)
    assert not list(group.root.glob("o[02]/**/predictions.csv"))

    (group.root / "o1/out.csv").unlink()
    ask()
    assert "max_queries" in group.finish("o2", status=2)["o2"]
    assert all("'o2'" in log for log in group.finish("o0", "o1", status=3).values())
    assert not (group.root / "o1/out.csv").exists()
    group.start("o0", "--predict", "o0.csv", "--asker", "o0")
    assert "privacy.askers" in group.finish("o0", status=2)["o0"]


def test_a_vertical_prediction_matches_rows_by_id(sites, cli, tmp_path):
    whole = customers(300).with_row_index("id")
    owners = {
        "bank": whole.select("id", "age", "income", "y"),
        "shop": whole.select("id", "balance", "colour").reverse().head(280),
    }
    keys = {"partition": "vertical", "id": "id"}
    group = sites(
        owners, method="aby3", servers=["hub"], data=keys, privacy={"recipients": ["bank"]}
    )
    group.train()
    assert [name for name in group.names if (group.run(name) / "model").exists()] == ["bank"]
    group.start_all("--predict", "--asker", "bank")
    group.finish()
    whole.write_csv(tmp_path / "whole.csv")
    cli("predict", group.run("bank"), tmp_path / "whole.csv", "--out", tmp_path / "expected.csv")
    found = pl.read_csv(group.run("bank") / "predictions.csv")
    assert found["id"].to_list() == list(range(300))
    assert found["p_yes"].head(20).null_count() == 20
    expected = pl.read_csv(tmp_path / "expected.csv")["p_yes"]
    np.testing.assert_allclose(found["p_yes"][20:], expected[20:], atol=1e-3)
