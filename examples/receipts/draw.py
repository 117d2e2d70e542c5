"""Draws made-up receipts, and writes a table of their fields: `python draw.py [FOLDER [COUNT]]`."""

import csv
import json
import random
import sys
from datetime import date, timedelta
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

PLACES = ("Harbour", "Maple", "Corner", "Station", "Orchard", "Bridge", "Castle", "Meadow")
TRADES = ("Bakery", "Grocer", "Cafe", "Market", "Deli", "Kiosk")
GOODS = ("Bread", "Coffee", "Apples", "Cheese", "Soup", "Juice", "Salad", "Tea", "Rice")


def receipt(chance: random.Random) -> tuple[Image.Image, dict[str, str]]:
    """Return one with its fields. The cash and the change are easily taken for the total."""
    shop = f"{chance.choice(PLACES)} {chance.choice(TRADES)}"
    day = date(2025, 1, 1) + timedelta(chance.randrange(365))
    cents = {
        name: chance.randrange(90, 1500) for name in chance.sample(GOODS, chance.randint(2, 4))
    }
    total = sum(cents.values())
    cash = (total // 1000 + 1) * 1000
    cents |= {
        chance.choice(("TOTAL", "TO PAY", "SUM")): total,
        "Cash": cash,
        "Change": cash - total,
    }

    image = Image.new("RGB", (400, 480), paper := tuple(chance.randint(230, 255) for _ in "RGB"))
    pen, font = ImageDraw.Draw(image), ImageFont.load_default(chance.randint(26, 30))
    pen.text((200, 30), shop.upper(), "black", font, "mt")
    pen.text((200, 75), f"{day:%d/%m/%Y}", "black", font, "mt")
    for line, (name, amount) in enumerate(cents.items()):
        pen.text((35, 140 + 44 * line), name, "black", font)
        pen.text((365, 140 + 44 * line), f"{amount / 100:.2f}", "black", font, "ra")
    askew = image.rotate(chance.uniform(-3, 3), Image.Resampling.BICUBIC, fillcolor=paper)
    return askew, {"shop": shop, "date": day.isoformat(), "total": f"{total / 100:.2f}"}


def main(folder: str = "data", count: str = "160") -> None:
    Path(folder, "scans").mkdir(parents=True, exist_ok=True)
    with Path(folder, "receipts.csv").open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file)
        table.writerow(["image", "prompt", "completion"])
        for number in range(int(count)):
            image, fields = receipt(random.Random(number))
            image.save(Path(folder, name := f"scans/{number:03}.png"))
            table.writerow([name, "Read this receipt.", json.dumps(fields)])


if __name__ == "__main__":
    main(*sys.argv[1:])
