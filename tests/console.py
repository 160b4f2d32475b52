"""Drives the console in headless Chromium. Its arguments: the widecol binary, a node's address, a folder for pictures."""

import functools
import http.server
import shutil
import subprocess
import sys
import tempfile
import threading

from playwright.sync_api import expect, sync_playwright

BINARY, ADDRESS, PICTURES = sys.argv[1:]
CONSOLE = f"http://{ADDRESS}/-/ui/"
HTML = "<img src=x onerror=alert(1)>"
expect.set_options(timeout=60_000)


def widecol(*arguments, script=""):
    subprocess.run([BINARY, *arguments, "--connect", ADDRESS], input=script, text=True, check=True, stdout=sys.stderr)


def picture(page, name):
    page.screenshot(path=f"{PICTURES}/{name}.png", full_page=True)


def the_cluster_and_a_busy_table(page):
    widecol("bench", "load", "--records", "20000")
    widecol("shell", "-n", script="flush 'usertable'; major_compact 'usertable'")
    widecol("bench", "run", "--records", "20000", "--workload", "b", "--seconds", "50", "--target", "2000")
    page.goto(CONSOLE)
    expect(page.get_by_text("all well")).to_be_visible()
    expect(page.get_by_text("active master")).to_have_count(1)
    expect(page.get_by_text("member", exact=True)).to_have_count(2)
    picture(page, "cluster")
    page.get_by_role("link", name="usertable").click()
    expect(page.get_by_role("img", name="Requests by key and time")).to_be_visible()
    expect(page.locator("section", has_text="Hottest rows").get_by_role("link").first).to_contain_text("user")
    picture(page, "table")
    page.get_by_role("link", name="Activity").click()
    for kind in ["flush", "split"]:
        page.get_by_role("button", name=kind).click()
        expect(page.get_by_role("cell", name=kind, exact=True).first).to_be_visible()
    page.get_by_role("button", name="all").click()
    picture(page, "activity")


def html_stays_text(page):
    script = f"""create 'pages', 'f', SPLITS => ['{HTML}'], METADATA => {{'note' => '{HTML}'}}
        put 'pages', '{HTML}', 'f:{HTML}', 'old', 1
        put 'pages', '{HTML}', 'f:{HTML}', '</td><script>alert(2)</script>', 2"""
    widecol("shell", "-n", script=script)
    page.goto(f"{CONSOLE}#table=pages")
    expect(page.get_by_text(f"note={HTML}")).to_be_visible()
    page.get_by_role("link", name=HTML).first.click()
    expect(page.get_by_text("</td><script>alert(2)</script>")).to_be_visible()
    expect(page.get_by_text("old", exact=True)).to_have_count(0)
    page.get_by_label("Versions").select_option("3")
    expect(page.get_by_text("old", exact=True)).to_be_visible()
    expect(page.locator("main img, main script")).to_have_count(0)
    picture(page, "rows")


def a_page_of_another_site_reads_and_changes_nothing(page):
    """The site is served here, and Chromium takes its name for the node's address too."""
    attempt = """async ([url, options]) => fetch(url, options).then((reply) => reply.status, () => "blocked")"""
    put = {"method": "POST", "mode": "no-cors", "body": "v"}
    with tempfile.TemporaryDirectory() as empty:
        handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=empty)
        with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as site:
            threading.Thread(target=site.serve_forever, daemon=True).start()
            page.goto(f"http://127.0.0.1:{site.server_port}/")
            for path in ["-/ui/data/cluster", "pages/schema", "metrics"]:
                assert page.evaluate(attempt, [f"http://{ADDRESS}/{path}", {}]) == "blocked", path
            page.evaluate(attempt, [f"http://{ADDRESS}/pages/planted/f:q", put])
            site.shutdown()
    assert page.goto(f"http://{ADDRESS}/pages/planted").status == 404
    assert page.goto(f"http://rebound.example:{ADDRESS.split(':')[1]}/pages/schema").status == 403


def ten_thousand_regions_make_a_small_page(page):
    widecol("shell", "-n", script="create 'wide', 'f', NUMREGIONS => 10000, SPLITALGO => 'HexStringSplit'")
    page.goto(f"{CONSOLE}#table=wide")
    expect(page.get_by_text("1 to 25 of 10,000")).to_be_visible()
    page.get_by_role("button", name="Next").click()
    expect(page.get_by_text("26 to 50 of 10,000")).to_be_visible()
    assert page.locator("main *").count() < 1000
    timed = "async (work) => { const t = performance.now(); await work(); return Math.round(performance.now() - t); }"
    fetching = page.evaluate(f"({timed})(() => fetch('data/table?name=wide').then((reply) => reply.json()))")
    drawing = page.evaluate(f"({timed})(() => {{ draw(); document.body.offsetHeight; }})")
    print(f"10,000 regions: fetched in {fetching} ms, drawn in {drawing} ms")
    picture(page, "wide")


with sync_playwright() as playwright:
    rules = f"--host-resolver-rules=MAP rebound.example {ADDRESS.split(':')[0]}"
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=[rules, "--no-proxy-server"])
    for check in [
        the_cluster_and_a_busy_table,
        html_stays_text,
        a_page_of_another_site_reads_and_changes_nothing,
        ten_thousand_regions_make_a_small_page,
    ]:
        page, faults = browser.new_page(viewport={"width": 1280, "height": 480}), []
        page.on("pageerror", functools.partial(list.append, faults))
        page.on("dialog", functools.partial(list.append, faults))
        check(page)
        assert not faults, faults
        page.close()
