"""The guards of the server that the tests start, and the parts that need no browser."""

import http.client
import shlex
import socket
from contextlib import closing
from pathlib import Path, PureWindowsPath
from urllib.parse import urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

import fuzzyfit as ff
from fuzzyfit.app import run_app
from fuzzyfit.app.guard import MAX_UPLOAD_BYTES
from fuzzyfit.app.reproduction import format_command, format_python
from fuzzyfit.app.source import Source
from fuzzyfit.app.specification import Specification
from fuzzyfit.app.workspace import sanitize_file_name

WEBSOCKET_HEADERS = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==",
}


def send_request(server, path, headers, method="GET"):
    """Connect to `server`, whatever `headers` say. Braces in `path` and `headers` are filled in."""
    address = urlsplit(server.url)
    values = {"token": address.path.strip("/"), "port": address.port}
    headers = {name: value.format(**values) for name, value in headers.items()}
    with closing(http.client.HTTPConnection(address.hostname, address.port)) as connection:
        connection.request(method, path.format(**values), headers=headers)
        return connection.getresponse()


@pytest.mark.parametrize(
    ("path", "headers", "expected_status"),
    [
        ("/{token}/", {}, 200),
        ("/{token}/static/page.js", {"Origin": "http://127.0.0.1:{port}"}, 200),
        ("/{token}/", {"Host": "localhost:{port}"}, 200),
        ("/", {}, 403),
        ("/static/page.js", {}, 403),
        ("/{token}x/", {}, 403),
        ("/%C3%A9/", {}, 403),
        ("/{token}/", {"Host": "other.invalid:{port}"}, 403),
        ("/{token}/", {"Origin": "http://other.invalid"}, 403),
        ("/{token}/", {"Origin": "http://127.0.0.1:1"}, 403),
        ("/{token}/", {"Origin": "null"}, 403),
        ("/{token}/static/../server.py", {}, 404),
    ],
)
def test_guard_http(server, path, headers, expected_status):
    response = send_request(server, path, headers)
    assert response.status == expected_status
    assert "default-src 'self'" in response.headers["Content-Security-Policy"]


@pytest.mark.parametrize(
    ("path", "headers", "expected_status"),
    [
        ("/{token}/websocket/", {"Origin": "http://127.0.0.1:{port}"}, 101),
        ("/websocket/", {"Origin": "http://127.0.0.1:{port}"}, 403),
        ("/{token}/websocket/", {}, 403),
        ("/{token}/websocket/", {"Origin": "http://other.invalid"}, 403),
        ("/{token}/websocket/", {"Origin": "http://127.0.0.1:1"}, 403),
        ("/{token}/websocket/", {"Origin": "http://other.invalid", "Host": "other.invalid"}, 403),
    ],
)
def test_guard_websocket(server, path, headers, expected_status):
    assert send_request(server, path, WEBSOCKET_HEADERS | headers).status == expected_status


@pytest.mark.parametrize(
    ("headers", "expected_status"),
    [({"Content-Length": str(MAX_UPLOAD_BYTES + 1)}, 413), ({"Transfer-Encoding": "chunked"}, 411)],
)
def test_guard_upload_limit(server, headers, expected_status):
    response = send_request(server, "/{token}/session/a/upload/b", headers, "POST")
    assert response.status == expected_status


def test_run_app_prints_loopback_address(server):
    address = urlsplit(server.url)
    assert address.hostname == "127.0.0.1"
    assert len(address.path) > 32


def test_run_app_port_in_use():
    with socket.create_server(("127.0.0.1", 0)) as listener, pytest.raises(ff.InputError) as raised:
        run_app(listener.getsockname()[1], open_browser=False)
    assert raised.value.code == "port_unavailable"


@given(st.text() | st.text("./\\-~ a", max_size=8) | st.text(min_size=300))
def test_sanitize_file_name_single_component(text):
    name = sanitize_file_name(text)
    assert PureWindowsPath(name).name == Path(name).name == name
    assert name[0] not in "-~."
    assert len(name.encode()) < 256


@given(st.text(min_size=1))
def test_reproduction_quotes_user_text(text):
    source = Source(Path("my table.csv"), {"header": False, "separator": "\t"})
    specification = Specification(source, f"y ~ {text}", {"name": text}, settings={"n_clusters": 2})
    compile(format_python(specification), "copied", "exec")
    assert shlex.split(format_command(specification)) == [
        *("fuzzyfit", "fit", "my table.csv", f"y ~ {text}", "--method", "clusterwise"),
        *("--name", text, "--no-header", "--separator", "tab", "--clusters", "2"),
    ]


def test_format_command_label_with_comma():
    source = Source(Path("table.csv"), {"id": "site"})
    assert format_command(Specification(source, "y ~ x", {"exclude": ["Provo, UT"]})) is None
