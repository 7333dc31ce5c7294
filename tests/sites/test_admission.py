"""Who may join a run: certificates, the same job, and each site's own policy."""

import datetime
import hashlib
import json
import os
import socket
import ssl
import stat
from contextlib import suppress

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from unpooled.net.site.identity import new_identity

from consortium import free_ports, until
from support import report_of

PEM = serialization.Encoding.PEM
BOTH_PEERS = 'peers.o0.fingerprint = "{o0}"\npeers.o2.fingerprint = "{o2}"\n'
NET = "from torch import nn\ndef build(inputs, outputs):\n    return nn.Linear(inputs, outputs)\n"


def certify(name, issuer=None, days=30):
    """A key and certificate, signed by `issuer`, which is another such pair, or by itself."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    certificate = (
        x509.CertificateBuilder(issuer[1].subject if issuer else subject, subject, key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - datetime.timedelta(days=9))
        .not_valid_after(now + datetime.timedelta(days=days))
        .add_extension(x509.BasicConstraints(ca=not issuer, path_length=None), critical=True)
        .sign(issuer[0] if issuer else key, hashes.SHA256())
    )
    return key, certificate


def as_pem(key, certificate):
    form, plain = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    return key.private_bytes(PEM, form, plain), certificate.public_bytes(PEM)


def fingerprint(path):
    return hashlib.sha256(ssl.PEM_cert_to_DER_cert(path.read_text())).hexdigest()


def party(group, name, *options):
    folder = group.root / name
    key, out = folder / f"{name}.key", folder / "run"
    return "party", folder / "job.toml", "--name", name, "--key", key, "--out", out, *options


def test_keygen_makes_a_private_key_and_never_replaces_one(cli, tmp_path):
    printed = cli("keygen", "bank", "--out", tmp_path)
    assert stat.S_IMODE((tmp_path / "bank.key").stat().st_mode) == 0o600
    assert fingerprint(tmp_path / "bank.crt") in printed.replace(":", "").lower()
    assert "already exists" in cli("keygen", "bank", "--out", tmp_path, status=2)
    assert "slash" in cli("keygen", "../bank", "--out", tmp_path, status=2)


def test_s6_a_listening_address_and_an_organisations_own_ca(sites):
    [port] = free_ports(1)
    own = {"address": f"localhost:{port}", "listen": f"127.0.0.1:{port}"}
    group = sites(listening=[], parties={"o0": own})
    job = group.root / "o0/job.toml"  # its public name is not one that it could listen on
    job.write_text(job.read_text().replace(f"localhost:{port}", "bank.invalid:443"))
    authority = certify("our authority")
    for name in "o0", "o1":
        group.issue(name, *as_pem(*certify(name, authority)))
    group.train()
    assert report_of(group.run("o2"))["status"] == "finished"


def test_s6_an_expired_or_swapped_certificate_is_refused_before_any_connection(sites, cli):
    group = sites()
    certificates = [group.root / "o0" / name for name in ("o0.crt", "o1.crt")]
    for path, text in zip(certificates, [each.read_text() for each in reversed(certificates)]):
        path.write_text(text)
    assert "does not belong to the certificate" in cli(*party(group, "o0"), status=2)
    group.issue("o2", *as_pem(*certify("o2", days=-1)))
    message = cli(*party(group, "o1"), status=2)
    assert "'o2'" in message and "expired" in message
    assert not group.run("o1").exists()


def test_s6_strangers_are_refused_and_the_run_goes_on(sites):
    group = sites()
    pinned = certify("o1")
    group.issue("o1", *as_pem(*pinned))
    group.start("o1", fault=("2/keys", "hold"))
    group.start_all(but=["o1"])
    group.wait_until_held("o1")
    address = "127.0.0.1", group.ports["o0"]
    # No certificate, an unknown one, and one that a pinned certificate has signed.
    for pair in None, new_identity("o2", 1), as_pem(*certify("o2", pinned)):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        if pair:
            (group.root / "stranger.pem").write_bytes(b"".join(pair))
            context.load_cert_chain(group.root / "stranger.pem")
        with context.wrap_socket(socket.create_connection(address)) as end, suppress(OSError):
            assert end.recv(100) == b""
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    with pytest.raises(OSError):
        context.wrap_socket(socket.create_connection(address))
    with socket.create_connection(address) as noisy, socket.create_connection(address):
        noisy.sendall(b"GET / HTTP/1.1\r\n" + os.urandom(999))
        until(lambda: group.log("o0").count("A caller from") >= 5)
        group.release("o1")
        group.finish()
    assert report_of(group.run("o0"))["dropped"] == []
    assert sum(each["event"] == "refused" for each in group.audit("o0")) >= 5


def test_s6_a_site_whose_certificate_the_others_lack_is_told_so(sites):
    group = sites(2, network={"wait": 5})
    group.issue("o1", *new_identity("o1", 30), to=["o1"])
    group.start_all()
    group.finish(status=3)
    assert "refused this site's certificate" in group.last_line("o1")
    assert "'o1'" in group.last_line("o0") and "not the one in the job" in group.log("o0")


def test_a_different_job_is_named_before_any_data_moves(sites):
    group = sites()
    group.start_all("--transcript", "seen", but=["o2"])
    until(lambda: "connected" in group.log("o1"))
    group.start("o2", "--transcript", "seen", "--set", "training.rounds=9")
    for name in group.finish(status=3):
        assert "training.rounds is" in group.last_line(name)
        assert not (group.root / name / "seen").exists()


def test_a_different_model_is_named(sites):
    source = NET.replace("return", "import os; return") + "# the same file everywhere\n"
    source = source.replace("outputs)\n#", "outputs, 'BIAS' in os.environ)\n#")
    group = sites(2, kind="torch", model={"source": "net.py:build"}, extra={"net.py": source})
    group.start("o0")
    group.start("o1", environment={"BIAS": "1"})
    assert all("different model graph" in log for log in group.finish(status=3).values())


def test_check_tests_the_connections_and_sends_no_data(sites):
    group = sites(network={"wait": 20})
    group.start_all(command="check")
    logs = group.finish()
    assert "Connected to 'o1'" in logs["o0"] and "Connected to 'o0'" in logs["o2"]
    assert "income" in logs["o1"]


@pytest.mark.parametrize(
    ("policy", "key"),
    [
        ('methods = ["aby3"]', "methods"),
        ('adversaries = ["malicious"]', "adversaries"),
        ('recipients = ["o0", "o1"]\n' + BOTH_PEERS, "recipients"),
        ("min_owners = 4", "min_owners"),
        ("max_owners = 2", "max_owners"),
        ("min_sum_owners = 3", "min_sum_owners"),
        ("min_rare = 20", "min_rare"),
        ("max_epsilon = 1", "max_epsilon"),
        ('files = ["other.csv"]', "files"),
        ('organisation = "Bank"', "organisation"),
        ('peers.o0.fingerprint = "{o0}"', "peers"),
        ('peers.o0.fingerprint = "{o2}"\npeers.o2.fingerprint = "{o0}"', "peers"),
        (BOTH_PEERS + 'peers.o2.organisation = "o0"', "organisation"),
    ],
)
def test_a_policy_refuses_before_the_site_connects(sites, cli, policy, key):
    group = sites()
    pins = {name: fingerprint(group.root / "o1" / f"{name}.crt") for name in group.names}
    (path := group.root / "o1/policy.toml").write_text(policy.format(**pins))
    assert f"under `{key}`" in cli(*party(group, "o1", "--policy", path), status=2)
    assert not group.run("o1").exists()


def test_a_policy_imports_only_listed_source_and_offers_only_listed_columns(sites, cli):
    source = NET + "open('imported', 'w').close()\n"
    group = sites(2, kind="torch", model={"source": "net.py:build"}, extra={"net.py": source})
    policy = group.root / "o1/policy.toml"
    policy.write_text("max_owner = 3")
    assert "max_owners" in cli(*party(group, "o1", "--policy", policy), status=2)
    policy.write_text("")
    group.start("o1", "--policy", policy)
    assert "model_sources" in group.finish(status=2)["o1"]
    assert not (group.root / "o1/imported").exists()

    allowed = f"""
        model_sources = ["{hashlib.sha256(source.encode()).hexdigest()}"]
        files = ["o1.csv"]
        peers.o0.fingerprint = "{fingerprint(group.root / "o1/o0.crt")}"
        columns = ["age", "balance", "colour", "y"]
    """
    policy.write_text(allowed)
    group.start("o0")
    until(lambda: "Disclosed" in group.log("o0"))
    group.start("o1", "--policy", policy)
    assert "'income'" in group.finish("o1", status=2)["o1"]
    assert "(Refusal)" in group.finish("o0", status=3)["o0"]

    ignoring = "--set", "data.ignore=income"
    group.start("o0", *ignoring)
    group.start("o1", "--policy", policy, *ignoring)
    group.finish()
    assert (group.root / "o1/imported").exists()


@pytest.mark.parametrize(
    ("policy", "change", "key"),
    [
        ('columns = ["age", "y"]', 'data.header=["p", "age", "q", "r", "y"]', "header"),
        ("min_rows = 50", "data.holdout=0.99", "min_rows"),
        ("min_rare = 5", "data.label=age", "min_rare"),
        ("min_sum_owners = 2", "method.name=fedavg", "min_sum_owners"),
    ],
)
def test_a_job_cannot_talk_its_way_round_a_policy(sites, policy, change, key):
    group = sites(network={"wait": 0.1})
    (group.root / "o1/policy.toml").write_text(policy)
    group.start("o1", "--policy", "policy.toml", "--set", change)
    assert f"under `{key}`" in group.finish(status=2)["o1"]


def test_a_coordinator_cannot_bring_an_ignored_column_back(sites):
    group = sites(data={"ignore": ["income"]})
    group.train()
    saved = group.run("o0") / "checkpoints/run.json"
    record = json.loads(saved.read_text())
    record["agreed"]["schema"]["features"][0]["name"] = "income"
    saved.write_text(json.dumps(record))
    group.start_all("--resume")
    assert "a column that the job leaves out" in group.finish("o1", status=3)["o1"]


def test_an_asker_cannot_be_added_behind_an_owners_back(sites):
    group = sites(method="aby3", privacy={"recipients": []}, network={"wait": 10})
    group.train()
    added = "--set", "privacy.askers=o0"
    group.start("o1", "--predict", "--asker", "o0", *added)
    assert "--resume" in group.finish("o1", status=2)["o1"]
    group.train("--resume", *added)
    group.train("--predict", "--asker", "o0", *added)
    assert (group.run("o0") / "predictions.csv").exists()
