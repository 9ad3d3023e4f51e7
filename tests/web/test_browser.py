"""The player in Chromium. Audio assertions are on the samples sent to the output device."""

import numpy as np
import pytest
from playwright.sync_api import expect

import isscodec
from helpers.cli_helpers import generate_noise, load_audio, save_audio
from helpers.player_helpers import (
    CHROMIUM_PATH,
    RECORDER_SCRIPT,
    launch_chromium,
    read_recording,
    wait_for_samples,
)
from isscodec.web import songs

pytestmark = pytest.mark.skipif(not CHROMIUM_PATH, reason="needs chromium")
expect.set_options(timeout=30_000)

SAMPLE_RATE = 16000
FADE_LENGTH = 192
ROUNDING_TOLERANCE = 1e-6
# The tones change by at most 0.018 between samples and a crossfade adds 0.005. A cut gives 0.5.
MAX_TONE_STEP = 0.03


@pytest.fixture(scope="module", autouse=True)
def short_chunks():
    """Give a short song many chunks, with boundaries that are not those of the render quanta."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(songs, "CHUNK_LENGTH", 3001)
        yield


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    with browser.new_context(bypass_csp=True) as context:
        page, errors = context.new_page(), []
        page.on("pageerror", lambda error: errors.append(error))
        page.add_init_script(RECORDER_SCRIPT)
        yield page
        assert not errors


def wait_until_buffered(page):
    page.wait_for_selector("#tracks[data-buffered=true][data-waveforms=loaded]")


def open_song(page, server, song_index=0):
    page.goto(server.url)
    wait_until_buffered(page)
    if song_index:
        page.get_by_label("Song", exact=True).select_option(index=song_index)
        wait_until_buffered(page)


def get_button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def record_playback(page, sample_count):
    page.evaluate("recording.quanta = []")
    get_button(page, "Play").click()
    page.wait_for_function("count => recording.quanta.length * 128 > count", arg=sample_count)
    return read_recording(page)


def render_remix(mix_path, directory, **options):
    output = directory / "expected.wav"
    isscodec.remix_file(mix_path, output=output, bits="float", force=True, **options)
    return load_audio(output)


def assert_plays(page, expected, tolerance=ROUNDING_TOLERANCE):
    length = expected.shape[1]
    recording = record_playback(page, length + FADE_LENGTH)
    assert np.abs(recording[:, :length] - expected).max() <= tolerance
    assert not recording[:, length:].any()
    expect(get_button(page, "Play")).to_be_visible()


def drag_loop(page, start_fraction, stop_fraction):
    """Return the fractions of the song that the drag selects, after rounding to pixels."""
    box = page.locator(".lane").first.bounding_box()
    offsets = [round(box["width"] * fraction) for fraction in (start_fraction, stop_fraction)]
    page.mouse.move(box["x"] + offsets[0], box["y"] + 40)
    page.mouse.down()
    page.mouse.move(box["x"] + offsets[1], box["y"] + 40)
    page.mouse.up()
    return [offset / box["width"] for offset in offsets]


def test_playback_unchanged_is_exactly_the_mix_before_any_stem_is_decoded(page, server, library):
    page.route("**/layers/**", lambda route: None)  # the requests stay pending
    with page.expect_response("**/mix/3"):
        page.goto(server.url)
    assert_plays(page, load_audio(library / "a-noise.flac"), tolerance=0)


def test_playback_with_controls_equals_remix_file(page, server, library, tmp_path):
    open_song(page, server)
    mix_path = library / "a-noise.flac"
    page.get_by_label("Gain bass").fill("4.5")
    page.get_by_label("Pan bass").fill("0.3")
    page.get_by_label("Pan drums").fill("-0.75")
    get_button(page, "Karaoke").click()
    options = {"gain_db": {"bass": 4.5}, "pan": {"bass": 0.3, "drums": -0.75}, "karaoke": True}
    assert_plays(page, render_remix(mix_path, tmp_path, **options))

    for name in ("Reset", "Solo drums", "Solo vocals", "Mute vocals"):
        get_button(page, name).click()
    page.get_by_label("Layer").select_option(index=0)
    wait_until_buffered(page)
    expected = render_remix(mix_path, tmp_path, solo=["drums"], rate=24)
    assert np.abs(expected - render_remix(mix_path, tmp_path, solo=["drums"])).max() > 0.01
    assert_plays(page, expected)


def test_playback_with_muted_stem_waits_for_stems(page, server, library, tmp_path):
    pending_routes = []
    page.route("**/layers/1/0", lambda route: pending_routes.append(route))
    page.goto(server.url)
    get_button(page, "Mute vocals").click()
    get_button(page, "Play").click()
    expect(page.locator("#waiting")).to_have_text("Decoding…")
    assert page.evaluate("recording.quanta.length") == 0
    pending_routes[0].continue_()
    wait_for_samples(page, 2000)
    expected = render_remix(library / "a-noise.flac", tmp_path, mute=["vocals"])
    assert np.abs(read_recording(page)[:, :2000] - expected[:, :2000]).max() < ROUNDING_TOLERANCE


def test_changes_during_playback_are_immediate_and_have_no_clicks(page, server):
    open_song(page, server, 1)
    drag_loop(page, 0.113, 0.871)
    page.keyboard.press("Space")
    wait_for_samples(page, 1000)
    for key in ("2", ",", "2", "Shift+Digit1", "ArrowLeft", "r", "Space", "Space", "Home", "k"):
        page.keyboard.press(key)
        wait_for_samples(page, 700)
    wait_until_buffered(page)
    page.keyboard.press("r")
    wait_for_samples(page, 4000)
    mute_position = 128 * page.evaluate("karaoke.click(), recording.quanta.length")
    wait_for_samples(page, 8000)
    recording = read_recording(page)[0]
    assert np.abs(np.diff(recording, prepend=0)).max() < MAX_TONE_STEP
    # The two tones peak at 0.5, and one at 0.25. The margin allows for a loaded machine.
    assert np.abs(recording[mute_position - 1500 : mute_position]).max() > 0.45
    assert 0.24 < np.abs(recording[mute_position + 4000 :]).max() < 0.27


def test_loop_repeats_its_range_with_exact_period(page, server, library):
    open_song(page, server)
    mix = load_audio(library / "a-noise.flac")
    start, stop = (int(12000 * fraction + 0.5) for fraction in drag_loop(page, 0.3, 0.74))
    wait_until_buffered(page)
    period = stop - start
    repeats = record_playback(page, 3 * period)[:, : 3 * period].reshape(2, 3, period)
    for index in range(3):
        assert np.array_equal(repeats[:, index, FADE_LENGTH:], mix[:, start + FADE_LENGTH : stop])


def test_long_mono_song_loads_only_a_window_and_seeks_exactly(page, tmp_path):
    stems = {name: generate_noise(seed, 160_000, 1) for seed, name in enumerate(("bass", "keys"))}
    mix_path = save_audio(tmp_path / "long.wav", sum(stems.values()), SAMPLE_RATE)
    (tmp_path / "long.iss").write_bytes(isscodec.encode(stems, SAMPLE_RATE, rate=8))
    urls = []
    page.on("request", lambda request: urls.append(request.url))
    with isscodec.serve_player(mix_path) as server:
        open_song(page, server)
        assert sum("/layers/" in url for url in urls) == 24  # of 54 chunks
        expect(page.get_by_label("Pan bass")).to_be_disabled()
        get_button(page, "Mute keys").click()
        for position in ("9", "0", "9"):
            page.get_by_label("Position").fill(position)
            wait_until_buffered(page)
        assert sum(url.endswith("/layers/0/0") for url in urls) == 2  # it was evicted
        recording = record_playback(page, 8000)
    expected = render_remix(mix_path, tmp_path, mute=["keys"], start=9)
    error = recording[:, FADE_LENGTH:8000] - expected[:, FADE_LENGTH:8000]
    assert np.abs(error).max() < ROUNDING_TOLERANCE
    page.get_by_label("Position").fill("1")
    expect(page.get_by_role("alert")).to_contain_text("The server is not responding")


def test_export_by_keyboard_downloads_the_remix(page, server, library, tmp_path):
    open_song(page, server)
    page.get_by_label("Gain vocals").fill("3")
    page.get_by_label("Gain bass").focus()
    for key in ("ArrowLeft", "ArrowLeft", "k", "e"):
        page.keyboard.press(key)
    get_button(page, "Download").focus()
    with page.expect_download() as download:
        page.keyboard.press("Enter")
    assert download.value.suggested_filename == "a-noise-remix.wav"
    expected = render_remix(library / "a-noise.flac", tmp_path, karaoke=True, gain_db={"bass": -1})
    assert np.abs(load_audio(download.value.path()) - expected).max() < ROUNDING_TOLERANCE
    expect(page.locator("#export-message")).to_have_text("Exported a-noise-remix.wav")


def test_page_at_tablet_width_is_labelled_local_and_shows_names_as_text(browser, server):
    with browser.new_context(viewport={"width": 768, "height": 1024}, has_touch=True) as context:
        page, urls, console_errors = context.new_page(), [], []
        page.on("request", lambda request: urls.append(request.url))
        page.on("console", lambda item: item.type == "error" and console_errors.append(item.text))
        open_song(page, server, 2)
        assert all(url.startswith(server.url) for url in urls) and not console_errors

        expect(page.get_by_role("heading", level=1)).to_have_text("<img src=x onerror=alert(1)>")
        expect(page.locator("#subtitle")).to_contain_text("<b>Tom & Zoë</b>")
        assert page.locator("b, i, u, img[onerror]").count() == 0

        for name in ("Mute vocals", "Solo vocals", "Karaoke"):
            expect(get_button(page, name)).to_be_disabled()
        expect(get_button(page, "Mute drums")).to_have_accessible_description(
            "Separated by only about 4.0 dB"
        )
        get_button(page, "Mute <u>bass").tap()
        expect(get_button(page, "Mute <u>bass")).to_have_attribute("aria-pressed", "true")

        tree = context.new_cdp_session(page).send("Accessibility.getFullAXTree")["nodes"]
        roles = ("button", "slider", "combobox")
        controls = [node for node in tree if node.get("role", {}).get("value") in roles]
        assert len(controls) == 25 and all(len(node["name"]["value"]) > 1 for node in controls)
        right_edges = page.locator("button, input, select, canvas").evaluate_all(
            "elements => elements.map((element) => element.getBoundingClientRect().right)"
        )
        assert max(right_edges) <= 768
        for canvas in page.locator("canvas").all():
            assert canvas.evaluate("""canvas =>
                canvas.getContext("2d").getImageData(0, canvas.height / 3, 99, 1).data.some(Boolean)
            """)
