"""Usage: screenshot.py REPORT PICTURE. Saves a report's first screen, down to the plot."""

import sys
from pathlib import Path

from chromium import DRAWN, WINDOW, chromium

with chromium() as browser:
    page = browser.new_page(viewport=WINDOW, device_scale_factor=1.5)
    page.goto(Path(sys.argv[1]).resolve().as_uri())
    page.wait_for_selector(f"{DRAWN} .order-plot")
    card = page.locator("section:has(.order-plot)").bounding_box()
    bottom = card["y"] + card["height"] + 11
    page.screenshot(path=sys.argv[2], clip={"x": 0, "y": 0, **WINDOW, "height": bottom})
