import socket
import ssl

import httpx
import pytest
import trustme
from dashboards import TOKEN
from support import free_port

from physiostream.adapters.config.http import HttpSettings
from physiostream.adapters.config.load import Config
from physiostream.adapters.errors import UserError
from physiostream.adapters.store.sqlite import open_exclusive
from physiostream.adapters.web.launch import serving


@pytest.fixture
def taken():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server.getsockname()[1]


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ({"listen": "0.0.0.0:0"}, "needs a token"),
        ({"listen": "127.0.0.1:0", "url": "https://study.example.org"}, "needs a token"),
        ({"listen": "127.0.0.1:0", "token": "short"}, "16 or more"),
        ({"listen": "8080"}, "HOST:PORT"),
        ({"listen": "127.0.0.1:99999"}, "HOST:PORT"),
        ({"listen": "127.0.0.1:0", "tls": {"cert_file": "absent.pem"}}, "absent.pem"),
    ],
)
def test_a_wrong_setting_stops_the_start(tmp_path, table, cause):
    with pytest.raises(UserError, match=cause), serving(Config(http=table), tmp_path):
        pass


def test_a_chosen_port_in_use_is_an_error(tmp_path, taken):
    with (
        pytest.raises(UserError, match="another program"),
        serving(Config(http={"listen": f"127.0.0.1:{taken}"}), tmp_path),
    ):
        pass


def test_the_default_port_in_use_gives_way(tmp_path, taken):
    default = HttpSettings.model_construct(set(), listen=f"127.0.0.1:{taken}")
    with serving(Config(http=default), tmp_path) as url:
        port = httpx.URL(url).port
        assert taken < port < taken + 20
    socket.create_server(("127.0.0.1", port)).close()  # it is free again


def test_off_serves_nothing(tmp_path):
    with serving(Config(http={"listen": "off"}), tmp_path) as url:
        assert url is None


def test_tls_and_a_proxys_name_before_the_engine_is_up(tmp_path):
    authority, trust, file = trustme.CA(), ssl.create_default_context(), tmp_path / "server.pem"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(file)
    authority.configure_trust(trust)
    proxy = "https://study.example.org"
    table = {"listen": f"127.0.0.1:{free_port()}", "token": TOKEN, "url": proxy, "tls": {"cert_file": file}}
    with open_exclusive(tmp_path), serving(Config(http=table), tmp_path) as url:
        for headers in ({"Origin": proxy}, {"Origin": proxy, "Host": "study.example.org"}):
            response = httpx.get(f"{url}/healthz", headers=headers, verify=trust, timeout=60, trust_env=False)
            assert (response.status_code, response.json()) == (503, {"state": "starting"})
