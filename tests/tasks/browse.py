"""browse.py PAGE SEARCH [PICTURE]: uses a report in headless Chromium, and prints what it saw.

PICTURE gets a screenshot.
"""

import json
import shutil
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

address, complaints = Path(sys.argv[1]).resolve().as_uri(), []
COLOURS = """() => {
  const canvas = document.getElementById("timeline"), style = getComputedStyle(document.documentElement);
  const pixels = new Uint32Array(canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data.buffer);
  const rgba = (hex) => new Uint32Array(Uint8Array.from([1, 3, 5].map((at) => parseInt(hex.slice(at, at + 2), 16)).concat(255)).buffer)[0];
  return ["done", "evicted", "failed"].filter((name) => pixels.includes(rgba(style.getPropertyValue(`--${name}`).trim())));
}"""

with sync_playwright() as playwright:
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    page = browser.new_page(viewport={"width": 1280, "height": 900}, offline=True)
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(str(error)))
    page.on("dialog", lambda dialog: complaints.append(dialog.message) or dialog.dismiss())
    page.on("request", lambda request: request.url == address or complaints.append(request.url))
    page.goto(address)
    if len(sys.argv) > 3:
        page.screenshot(path=sys.argv[3])
    seen = {
        "headline": page.inner_text("h1"),
        "matches_before": page.inner_text("#matches"),
        "elements": page.locator("*").count(),
        "colours": page.evaluate(COLOURS),
        "lanes": page.evaluate("timeline.lanes.map((lane) => lane.name)"),
    }
    box = page.locator("#timeline").bounding_box()
    page.mouse.move(box["x"] + 300, box["y"] + 20)
    page.mouse.down()
    page.mouse.move(box["x"] + 600, box["y"] + 20)
    page.mouse.up()
    seen["zooms"] = page.evaluate("timeline.from > 0 && timeline.to < timeline.end")
    page.fill("#search", sys.argv[2])
    seen["rows"] = [row.locator("td").all_inner_texts() for row in page.locator("#rows tr").all()]
    browser.close()
print(json.dumps({**seen, "complaints": complaints}))
