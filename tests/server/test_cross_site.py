"""What a page on another port can do in a signed-in Chromium. Browsers send it the cookie."""

import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from serving import get_json, start_server

ATTEMPTS = """async (base) => {
  const getOutcome = (promise) => promise.then(() => "loaded", () => "blocked");
  const audio = new Audio(`${base}v1/recordings/1/audio`);
  const loading = new Promise((resolve, reject) => {
    Object.assign(audio, { onloadedmetadata: resolve, onerror: reject });
  });
  const options = { credentials: "include" };
  return Promise.all([
    loading,
    fetch(`${base}v1/speakers`, options),
    fetch(`${base}v1/undo`, { ...options, method: "POST", mode: "no-cors" }),
    fetch(`${base}v1/speakers/1`, { ...options, method: "DELETE" }),
  ].map(getOutcome));
}"""


def test_another_website_can_neither_read_nor_change_the_archive(server_directory, browser):
    handler = partial(SimpleHTTPRequestHandler, directory=server_directory)
    with (
        start_server() as (_, client, link),
        ThreadingHTTPServer(("127.0.0.1", 0), handler) as other_site,
        browser.new_context() as context,
    ):
        base_url, page = str(client.base_url), context.new_page()
        Path("index.html").write_text(f'<form method=post action="{base_url}v1/undo"><button>Go')
        client.patch("/v1/speakers/1", json={"name": "Zelda"})
        page.goto(link)
        assert page.url == base_url and "Zelda" in page.content()
        assert page.evaluate("document.cookie") == ""
        threading.Thread(target=other_site.serve_forever, args=[0.01], daemon=True).start()
        try:
            page.goto(f"http://127.0.0.1:{other_site.server_port}/")
            assert page.evaluate(ATTEMPTS, base_url) == ["blocked"] * 4
            with page.expect_response("**/v1/undo") as response:
                page.click("button")
        finally:
            other_site.shutdown()
        assert response.value.status == 403
        assert get_json(client.get("/v1/speakers/1"))["name"] == "Zelda"
