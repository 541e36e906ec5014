"""How often tool search finds the right tool, and what a search costs beside a direct read.

Run it in a project that has `benchmarks.survey` installed:

    python -m benchmarks.search netbox --read /api/dcim/sites/1/ --authorization "Bearer …"
"""

import argparse
import statistics
import time
from pathlib import Path

import django


def labelled(api, half):
    lines = (Path(__file__).parent / "search_requests" / f"{api}.tsv").read_text().splitlines()
    rows = (line.split("\t") for line in lines if not line.startswith("#"))
    return [(text, set(keys.split())) for its_half, text, keys in rows if its_half == half]


def milliseconds(work):
    start = time.perf_counter()
    work()
    return 1000 * (time.perf_counter() - start)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("api", help="The name of a file in search_requests/.")
    parser.add_argument("--half", choices=["tuning", "held-out"], action="append")
    parser.add_argument("--read", help="The path of a read to compare a search with.")
    parser.add_argument("--authorization", default="")
    options = parser.parse_args()
    django.setup()
    from django.test import Client, RequestFactory

    from kizuna_tools import Toolset

    headers = {"Authorization": options.authorization, "Host": "localhost", "Accept": "application/json"}

    def search(text):
        return Toolset("*").bind(RequestFactory().get("/", headers=headers)).search(text, limit=5)

    count = len(Toolset("*").tools)
    print(f"The first search of {count} tools: {milliseconds(lambda: search('list')):.0f} ms")
    texts = []
    for half in options.half or ["tuning", "held-out"]:
        ranks = []
        for text, right in labelled(options.api, half):
            found = [each.key for each in search(text)]
            ranks.append(next((at for at, key in enumerate(found) if key in right), None))
            texts.append(text)
            if ranks[-1] is None:
                print(f"  missed: {text} → {found}")
        hits = len(ranks) - ranks.count(None)
        print(f"{half}: {hits} of {len(ranks)} in the top five, {ranks.count(0)} first")
    if options.read:
        client = Client(headers=headers)
        assert client.get(options.read).status_code == 200
        pairs = [
            (milliseconds(lambda text=text: search(text)), milliseconds(lambda: client.get(options.read)))
            for text in texts * 3
        ]
        warm, read = map(statistics.median, zip(*pairs, strict=True))
        print(f"A warm search ÷ a direct read: {warm / read:.2f} ({warm:.1f} ÷ {read:.1f} ms)")


if __name__ == "__main__":
    main()
