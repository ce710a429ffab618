"""The token, the session cookie, and the checks against other websites."""

import re

import pytest
from serving import BASE_URL, TOKEN, get_error, get_json, open_client


@pytest.fixture
def anonymous_client(client):
    del client.headers["Authorization"]
    return client


@pytest.fixture
def browser_client(anonymous_client):
    assert anonymous_client.get(f"/?token={TOKEN}").status_code == 200
    return anonymous_client


def test_every_route_but_healthz_needs_the_token(client):
    paths = get_json(client.get("/openapi.json"))["paths"]
    routes = [(method, path) for path in paths for method in paths[path] if path != "/healthz"]
    others = ["/", "/add", "/openapi.json", "/static/app.js", "/component/player.js", "/nothing"]
    del client.headers["Authorization"]
    assert len(routes) > 30
    for method, path in [*routes, ("post", "/search"), *(("get", path) for path in others)]:
        response = client.request(method, re.sub(r"\{\w+\}", "1", path))
        assert (response.status_code, response.headers["WWW-Authenticate"]) == (401, "Bearer"), path
    assert get_json(client.get("/healthz")) == {"status": "ok"}


@pytest.mark.parametrize(
    "value", ["Bearer", "Bearer wrong", f"Bearer {TOKEN}x", f"Basic {TOKEN}", TOKEN, b"Bearer \xe9"]
)
def test_wrong_authorization_is_refused(anonymous_client, value):
    response = anonymous_client.get("/v1/speakers", headers={"Authorization": value})
    assert get_error(response) == (401, "unauthorized")


def test_sign_in_link_sets_a_private_cookie_and_drops_the_token(anonymous_client):
    for url in "/?token=wrong", "/?token=", f"/v1/speakers?token={TOKEN}":
        assert anonymous_client.get(url).status_code == 401
    response = anonymous_client.get(f"/?token={TOKEN}&q=a", follow_redirects=False)
    assert (response.status_code, response.headers["Location"]) == (303, "/?q=a")
    cookie = response.headers["Set-Cookie"]
    assert "HttpOnly" in cookie and "SameSite=strict" in cookie and TOKEN not in cookie
    assert cookie.startswith("superfactor_8123=")
    assert anonymous_client.get("/v1/speakers").status_code == 200


@pytest.mark.parametrize(
    ("method", "path", "headers", "expected"),
    [
        ("PATCH", "/v1/speakers/1", {"Origin": BASE_URL, "Sec-Fetch-Site": "same-origin"}, 200),
        ("PATCH", "/v1/speakers/1", {"X-Requested-With": "superfactor"}, 200),
        ("PATCH", "/v1/speakers/1", {}, 403),
        ("PATCH", "/v1/speakers/1", {"Origin": "http://localhost:9000"}, 403),
        ("PATCH", "/v1/speakers/1", {"Origin": "null", "X-Requested-With": "x"}, 403),
        ("OPTIONS", "/v1/speakers/1", {"Origin": "https://site.invalid"}, 403),
        ("GET", "/v1/speakers", {"Origin": "https://site.invalid"}, 403),
        ("GET", "/v1/recordings/1/audio", {"Sec-Fetch-Site": "same-site"}, 403),
        ("GET", "/", {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "iframe"}, 403),
        ("GET", "/", {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "document"}, 200),
        ("GET", "/v1/turns", {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "document"}, 403),
    ],
)
def test_cookie_works_only_from_the_app(browser_client, method, path, headers, expected):
    response = browser_client.request(method, path, headers=headers, json={"name": "Ann"})
    assert response.status_code == expected
    assert "Access-Control-Allow-Origin" not in response.headers
    is_renamed = get_json(browser_client.get("/v1/speakers/1"))["is_named"]
    assert is_renamed == (method == "PATCH" and expected == 200)


def test_host_header_must_not_be_a_foreign_name(server_directory):
    accepted = ["localhost", "LOCALHOST:80", "127.0.0.1:1", "[::1]:8000", "proxy.invalid"]
    refused = [
        "site.invalid",
        "localhost.site.invalid",
        "127.0.0.1.invalid",
        "a@localhost",
        "",
        "*",
    ]
    with open_client(allowed_hosts=("Proxy.invalid",)) as client:
        for host in accepted + refused:
            response = client.get("/v1/archive", headers={"Host": host})
            assert response.status_code == (200 if host in accepted else 403), host


@pytest.mark.parametrize("path", ["/", "/v1/speakers", "/nothing", "/v1/nothing"])
def test_responses_forbid_framing_embedding_and_caching(client, path):
    headers = client.get(path).headers
    assert "default-src 'none'" in headers["Content-Security-Policy"]
    assert "frame-ancestors 'none'" in headers["Content-Security-Policy"]
    assert headers["Cross-Origin-Resource-Policy"] == "same-origin"
    assert (headers["Cache-Control"], headers["X-Content-Type-Options"]) == ("no-store", "nosniff")


@pytest.mark.parametrize("path", ["/docs", "/redoc", "/static/%2e%2e/app.py", "/static/a%00b"])
def test_no_documentation_page_or_source_file_is_served(client, path):
    assert client.get(path).status_code == 404
