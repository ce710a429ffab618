"""Every flow of the web app, in Chromium against a server on loopback."""

import shutil
import socket
import sqlite3
import threading
import time
import zipfile
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import pytest
import soundfile
import uvicorn
from browser import capture_audio, has_horizontal_overflow, measure_tones
from playwright.sync_api import expect

import superfactor as sf
from superfactor.cancellation import check_cancelled
from superfactor.errors import DownloadError
from superfactor.server.app import create_app
from superfactor.server.settings import Settings

TOKEN = "browser-test-token"
UNSAFE_TEXT = "</script><img src=x> \"&'"
SUBTITLES = (
    "1\n00:00:01,000 --> 00:00:04,000\nWhere is the ledger?\n\n"
    "2\n00:00:07,500 --> 00:00:10,000\nThe ledger is in the safe.\n"
)
expect.set_options(timeout=30_000)


@contextmanager
def open_app(page, archive, **settings):
    """Serve `archive` in a thread, and sign `page` in. Yield the server's URL."""
    app = create_app(archive, Settings(token=TOKEN, **settings))
    server = uvicorn.Server(uvicorn.Config(app, log_level="error", timeout_graceful_shutdown=1))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            page.goto(f"{url}/?token={TOKEN}")
            yield url
        finally:
            page.goto("about:blank")
            server.should_exit = True
            thread.join()


def execute_sql(archive, statement, *values):
    with closing(sqlite3.connect(archive.path)) as connection, connection:
        connection.execute(statement, values)


@pytest.fixture(scope="module")
def indexed_directory(example_directory, tmp_path_factory):
    """An archive of interview.wav, with a transcript, in which Ann and Bob speak; and bob.wav."""
    directory = tmp_path_factory.mktemp("app")
    files = [
        shutil.copy2(example_directory / name, directory) for name in ("interview.wav", "bob.wav")
    ]
    (directory / "interview.srt").write_text(SUBTITLES)
    archive = sf.Archive(directory / "voices.db", "bundled")
    archive.index(files)
    first, second, *_ = archive.list_turns(recording="interview.wav")
    archive.rename(first.speaker_id, "Ann")
    archive.rename(second.speaker_id, "Bob")
    if (turn := archive.list_turns(recording="bob.wav")[0]).speaker != "Bob":
        archive.merge(turn.speaker_id, "Bob")
    return directory


@pytest.fixture
def archive(indexed_directory, tmp_path):
    return sf.Archive(shutil.copytree(indexed_directory, tmp_path / "copy") / "voices.db")


@pytest.fixture
def url(page, archive):
    with open_app(page, archive) as server_url:
        yield server_url


@pytest.fixture
def empty_archive(tmp_path):
    return sf.Archive(tmp_path / "empty.db", "bundled")


def click_button(page, name):
    page.get_by_role("button", name=name, exact=True).locator("visible=true").first.click()


def click_link(page, name):
    page.get_by_role("link", name=name, exact=True).first.click()
    page.wait_for_load_state()


def open_interview(page, url, archive):
    page.goto(f"{url}/recordings/{archive.get_recording('interview.wav').id}")


def list_names(archive):
    return sorted(speaker.name for speaker in archive.list_indexed_speakers())


def download_file(page, name):
    with page.expect_download() as download:
        page.get_by_role("link", name=name).click()
    return download.value.path()


def test_dropped_recording_is_indexed_with_its_transcript(page, empty_archive, example_directory):
    with open_app(page, empty_archive):
        expect(page.get_by_text("Who is in your recordings?")).to_be_visible()
        transfer = page.evaluate_handle(
            """([hex, subtitles]) => {
              const transfer = new DataTransfer();
              transfer.items.add(new File([Uint8Array.fromHex(hex)], "ann.wav"));
              transfer.items.add(new File([subtitles], "ann.srt"));
              return transfer;
            }""",
            [(example_directory / "ann1.wav").read_bytes().hex(), SUBTITLES],
        )
        page.dispatch_event("main", "drop", {"dataTransfer": transfer})
        page.locator("#jobs").get_by_role("link", name="ann.wav").click()
        expect(page.locator(".turn").first).to_contain_text("Where is the ledger?")


def test_add_page_indexes_directory_and_shows_failures(
    page, empty_archive, example_directory, tmp_path
):
    (directory := tmp_path / "calls").mkdir()
    shutil.copy(example_directory / "bob.wav", directory)
    (directory / "broken.wav").write_text("not audio")
    with open_app(page, empty_archive, directories=(directory,)):
        click_link(page, "Add recordings")
        page.locator("#directories").get_by_role("button").click()
        expect(page.locator("#failures li")).to_contain_text("broken.wav is not audio")
        page.locator("#files").set_input_files(directory / "broken.wav")
        expect(page.locator("#notice")).to_contain_text("broken.wav is not audio")
        click_link(page, "Recordings")
        expect(page.locator(".rows a")).to_have_text(["bob.wav"])


def test_add_page_cancels_running_job(page, url, example_directory, monkeypatch):
    def wait_for_cancellation(*_, **__):
        while True:
            check_cancelled()
            time.sleep(0.01)

    monkeypatch.setattr(sf.Archive, "add_file", wait_for_cancellation)
    click_link(page, "Add")
    page.locator("#files").set_input_files(example_directory / "ann1.wav")
    expect(page.locator("#jobs progress")).to_be_visible()
    expect(page.locator("#activity")).to_contain_text("Working on 1")
    click_button(page, "Cancel")
    expect(page.locator("#jobs .badge")).to_have_text("Cancelled")


def test_add_page_downloads_missing_model_after_failure(page, empty_archive, monkeypatch):
    def fail_download():
        raise DownloadError("The hub does not answer.")

    def install_model():
        monkeypatch.setattr("superfactor.networks.store.is_installed", lambda: True)

    with open_app(page, empty_archive, is_model_fixed=True):
        click_link(page, "Add")
        for download, text in (fail_download, "does not answer"), (install_model, "Done"):
            monkeypatch.setattr("superfactor.tasks.download.installation.download", download)
            click_button(page, "Download the neural model")
            expect(page.locator("#jobs li").first).to_contain_text(text)
        expect(page.locator("#model")).to_be_hidden()


def test_people_page_filters_plays_and_links_to_appearances(page, url):
    expect(page.locator(".name-field a")).to_have_text(["Bob", "Ann"])
    page.keyboard.press("/")
    page.keyboard.type("an")
    expect(page.locator(".name-field a")).to_have_text(["Ann"])
    page.reload()
    expect(page.locator(".name-field a")).to_have_text(["Ann"])
    click_button(page, "Hear Ann")
    page.wait_for_function("() => audioElement.currentTime > 0.1")
    expect(page.get_by_label("Hear Ann")).to_have_attribute("aria-pressed", "true")
    click_link(page, "Ann")
    expect(page.locator(".rows a")).to_have_text(["interview.wav", "Bob"])
    click_link(page, "interview.wav")
    expect(page.locator(".turn[aria-current]")).to_contain_text("Ann")


def test_turn_plays_exact_range_and_channel(page, empty_archive, example_directory, tmp_path):
    speech, rate = soundfile.read(example_directory / "ann1.wav", frames=80_000)
    frequencies = [[300, 500], [700, 900], [1100, 1300]]
    phases = np.arange(round(0.6 * rate))[:, None] * 2 * np.pi / rate
    tones = [0.4 * np.sin(phases * pair) for pair in frequencies]
    samples = np.concatenate([*tones, np.transpose([speech, speech])])
    soundfile.write(tmp_path / "call.aiff", samples, rate)
    recording = empty_archive.add_file(tmp_path / "call.aiff")
    execute_sql(empty_archive, "UPDATE turns SET start = 0.6, end = 1.2, channel = 1")
    with open_app(page, empty_archive) as url:
        page.goto(f"{url}/recordings/{recording.id}")
        output = capture_audio(page, page.locator(".turn").first.click)
        assert measure_tones(output, np.ravel(frequencies)) == {900: pytest.approx(0.6, abs=0.15)}


def test_rename_keeps_name_as_text_and_undoes(page, url, archive):
    open_interview(page, url, archive)
    click_button(page, "Rename Ann")
    page.keyboard.type(UNSAFE_TEXT)
    page.keyboard.press("Enter")
    expect(page.locator("#notice")).to_contain_text(f"Named {UNSAFE_TEXT}.")
    expect(page.locator(".names b").first).to_have_text(UNSAFE_TEXT)
    assert list_names(archive) == [UNSAFE_TEXT, "Bob"]
    click_link(page, UNSAFE_TEXT)
    expect(page.locator("h1")).to_have_text(UNSAFE_TEXT)
    assert not page.locator("main img").count()
    page.keyboard.press("Control+z")
    expect(page.locator("h1")).to_have_text("Ann")


def test_rename_to_existing_name_offers_merge(page, url, archive):
    click_button(page, "Rename Ann")
    page.get_by_label("Name", exact=True).fill("bob")
    click_button(page, "Save")
    click_button(page, "Merge")
    expect(page.locator(".name-field a")).to_have_text(["Bob"])
    page.locator("#notice").get_by_text("Undo").click()
    expect(page.locator(".name-field a")).to_have_text(["Bob", "Ann"])


def test_detach_and_merge_move_an_appearance(page, url, archive):
    click_link(page, "Bob")
    page.locator("li", has_text="bob.wav").get_by_text("Detach").click()
    expect(page.locator(".rows a")).to_have_text(["interview.wav", "Ann"])
    page.goto(f"{url}/speakers/{archive.list_turns(recording='bob.wav')[0].speaker_id}")
    click_button(page, "Merge into…")
    page.locator("#picker input").fill("bo")
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("Bob")
    assert archive.get_speaker("Bob").recording_count == 2


@pytest.mark.parametrize(("choice", "name"), [("Bob", "Bob"), ("Someone new", "unknown")])
def test_reassign_changes_selected_turn(page, url, archive, choice, name):
    open_interview(page, url, archive)
    page.keyboard.press("ArrowRight")
    click_button(page, "Reassign this turn…")
    page.locator("#picker").get_by_role("button", name=choice).click()
    expect(page.locator(".turn[aria-current] .name")).to_contain_text(name)
    assert archive.list_turns(recording="interview.wav")[0].speaker.startswith(name)


def test_suggestion_is_rejected_undone_and_accepted(page, url, archive):
    ids = [speaker.id for speaker in archive.list_indexed_speakers()]
    execute_sql(archive, "DELETE FROM suggestions")
    execute_sql(
        archive, "INSERT INTO suggestions (first_id, second_id, llr) VALUES (?, ?, 3)", *ids
    )
    page.goto(f"{url}/suggestions")
    expect(page.locator(".strength")).to_have_text(
        "Moderate support for the same speaker likelihood ratio 20"
    )
    for name in "Ann", "Bob":
        with page.expect_response("**/audio?*") as response:
            click_button(page, f"Hear {name}")
        assert response.value.ok
    click_button(page, "Different people")
    expect(page.get_by_text("Nothing to review")).to_be_visible()
    page.locator("#undo").click()
    click_button(page, "Same person")
    expect(page.get_by_text("Nothing to review")).to_be_visible()
    assert len(list_names(archive)) == 1


def test_search_finds_words_turns_and_files(page, url, example_directory):
    click_link(page, "Search")
    page.get_by_label("By words").fill("the safe")
    page.keyboard.press("Enter")
    expect(page.locator("#results li")).to_contain_text(["The ledger is in the safe."])
    click_link(page, "interview.wav")
    click_button(page, "Find this voice")
    page.wait_for_url("**/search?turn=*")  # Includes the scripts, which handle the file input.
    expect(page.locator("#results li", has_text="bob.wav")).to_contain_text("for the same speaker")
    page.get_by_label("By voice").set_input_files(example_directory / "ann1.wav")
    expect(page.locator("#results h2")).to_have_text("Voices like ann1.wav")
    expect(page.locator("#results a")).to_have_text(["Ann", "interview.wav"])
    page.get_by_label("By voice").set_input_files(example_directory / "trials.txt")
    expect(page.locator("#results .warning")).to_contain_text("trials.txt is not audio")
    page.get_by_label("By voice").set_input_files(example_directory / "interview.wav")
    expect(page.locator("#results .warning")).to_contain_text("more than one voice")


def test_compare_takes_files_and_indexed_recordings(page, url, example_directory):
    click_link(page, "Compare")
    page.get_by_label("First file").set_input_files(example_directory / "ann1.wav")
    page.get_by_label("Second file").set_input_files(example_directory / "ann2.wav")
    click_button(page, "Compare")
    expect(page.locator("#results h2")).to_contain_text("support for the same speaker")
    click_button(page, "From the archive…")
    page.locator("#picker").get_by_role("button", name="bob.wav").click()
    click_button(page, "Compare")
    expect(page.locator("#results h2")).to_contain_text("support for different speakers")
    page.get_by_label("Second file").set_input_files(example_directory / "interview.wav")
    click_button(page, "Compare")
    expect(page.locator("#results")).to_contain_text("interview.wav holds 2 voices")


def test_exports_download_turns_transcript_and_clips(page, url, archive):
    open_interview(page, url, archive)
    click_button(page, "Export")
    assert "Ann" in download_file(page, "Turns as RTTM").read_text().split()
    assert "<v Bob>The ledger" in download_file(page, "Subtitles for the web").read_text()
    page.goto(f"{url}/speakers/{archive.get_speaker('Ann').id}")
    with zipfile.ZipFile(download_file(page, "Export clips")) as clips:
        suffixes = sorted(Path(name).suffix for name in clips.namelist())
    assert suffixes == [".csv", *[".wav"] * len(archive.list_turns(speaker="Ann"))]


def test_delete_requires_confirmation(page, url, archive):
    click_link(page, "Ann")
    click_button(page, "Delete…")
    page.keyboard.press("Enter")  # The focus is on Cancel.
    click_button(page, "Delete…")
    assert list_names(archive) == ["Ann", "Bob"]
    click_button(page, "Delete")
    expect(page.locator(".name-field a")).to_have_text(["Bob"])
    open_interview(page, url, archive)
    click_button(page, "Delete…")
    click_button(page, "Delete")
    expect(page.locator(".rows a")).to_have_text(["bob.wav"])


def test_pages_fit_narrow_window_and_load_only_from_server(page, url):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.set_viewport_size({"width": 400, "height": 700})
    paths = "speakers/1 recordings recordings/1 add suggestions search?q=ledger compare ?page=9"
    for path in paths.split():
        assert page.goto(f"{url}/{path}").ok
        assert not has_horizontal_overflow(page), path
    assert all(request.startswith(url) for request in requests)


def test_pages_explain_missing_audio_unknown_address_and_sign_in(page, url, archive):
    archive.get_audio_path("interview.wav").unlink()
    open_interview(page, url, archive)
    expect(page.locator(".warning")).to_contain_text("no longer at")
    page.locator(".turn").first.click()
    expect(page.get_by_role("alert")).to_contain_text("cannot be played")
    assert page.goto(f"{url}/speakers/999").status == 404
    expect(page.locator("h1")).to_have_text("Not found")
    page.context.clear_cookies()
    assert page.goto(url).status == 401
    expect(page.locator("main")).to_contain_text("Open the link")
