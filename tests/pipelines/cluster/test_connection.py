import datetime
import ipaddress
import ssl

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from support.kfp_server import kfp_server
from support.servers import free_port
from textmill.pipelines import TextmillError, UserError, list_schedules


@pytest.mark.parametrize("source", ["variable", "file", "projected"])
def test_a_bearer_token_is_sent(server, profile, tmp_path, monkeypatch, source):
    server.token = "hunter2"
    with pytest.raises(UserError, match=r"401.*\n.*TEXTMILL_KFP_TOKEN"):
        list_schedules(profile())
    if source == "variable":
        monkeypatch.setenv("TEXTMILL_KFP_TOKEN", "hunter2")
    else:
        (tmp_path / f"{source}-token").write_text("hunter2\n")
    assert list_schedules(profile(client={"token_file": "file-token"} if source == "file" else {})) == []


@pytest.mark.parametrize(("content", "words"), [(None, "Can't read the token"), ("hunter2\nmore", "one bearer token")])
def test_a_bad_token_file_is_named_but_not_quoted(profile, tmp_path, content, words):
    if content:
        (tmp_path / "token").write_text(content)
    with pytest.raises(UserError, match=words) as refused:
        list_schedules(profile(client={"token_file": "token"}))
    assert "hunter2" not in str(refused.value)


def test_namespaces(server, profile):
    with pytest.raises(UserError, match="Set namespace"):
        list_schedules(profile(namespace=None))
    with pytest.raises(UserError, match="may use the namespace theirs"):
        list_schedules(profile(namespace="theirs"))
    server.namespaces.add("kubeflow")  # kfp.Client takes this name for "none"
    assert list_schedules(profile(namespace="kubeflow")) == []
    server.multi_user = False
    assert list_schedules(profile(namespace=None)) == []


def test_a_login_page_is_not_taken_for_an_empty_list(server, profile):
    server.login_page = True
    with pytest.raises(UserError, match="a web page"):
        list_schedules(profile())


@pytest.mark.parametrize("namespace", ["ml", None])
def test_a_wrong_address_is_named(server, profile, namespace):
    with pytest.raises(UserError, match="ends in /pipeline"):
        list_schedules(profile(host=server.url.removesuffix("/pipeline"), namespace=namespace))
    with pytest.raises(TextmillError, match=r"doesn't answer: .*refused"):
        list_schedules(profile(host=f"http://127.0.0.1:{free_port()}", namespace=namespace))


def test_a_private_authority_is_trusted_only_when_named(profile, tmp_path):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=test"), datetime.timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    (tmp_path / "ca.pem").write_bytes(certificate.public_bytes(pem))
    (tmp_path / "key.pem").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "ca.pem", tmp_path / "key.pem")
    with kfp_server(tls) as secure:
        with pytest.raises(UserError, match="not trusted"):
            list_schedules(profile(host=secure.url))
        with pytest.raises(UserError, match="no PEM certificate"):
            list_schedules(profile(host=secure.url, client={"ca_file": "key.pem"}))
        assert list_schedules(profile(host=secure.url, client={"ca_file": "ca.pem"})) == []
