import json
import statistics
import time
from collections import Counter
from functools import cache
from pathlib import Path

from django.core.management.base import BaseCommand
from django.test import Client, RequestFactory
from django.urls import get_resolver

from kizuna_tools import Toolset
from kizuna_tools.catalog.registry import get_catalog
from kizuna_tools.catalog.schemas.cache import Audience
from kizuna_tools.catalog.schemas.parameters import public_name
from kizuna_tools.checks import check_schemas, definition_bytes
from tests.support.schemas import faults_in


class Command(BaseCommand):
    help = "Time the catalog, check every schema, and send each GET that the data allows both ways."
    requires_system_checks = []

    def add_arguments(self, parser):
        parser.add_argument("authorization", help="The value of the Authorization header.")
        parser.add_argument("pins", nargs="*", help="Path parameters to pin, such as event=spring.")
        parser.add_argument("--host", default="localhost")
        parser.add_argument("--only", choices=["schemas", "reads"])
        parser.add_argument("--save", type=Path, help="A file for the definitions, as JSON.")

    def handle(self, authorization, pins, host, only, save, **options):
        self.headers = {"Authorization": authorization, "Host": host, "Accept": "application/json"}
        self.pins = dict(pin.split("=", 1) for pin in pins)
        get_resolver().url_patterns  # noqa: B018
        catalog, seconds = timed(get_catalog)
        print(f"{len(catalog.tools)} tools found in {seconds:.3f} s; clashes: {list(catalog.clashes)}")
        if only != "reads":
            self.survey_schemas(catalog, save)
        if only != "schemas":
            self.survey_reads(catalog)

    def bind(self):
        return Toolset("*", params=self.pins).bind(RequestFactory().get("/", headers=self.headers))

    def survey_schemas(self, catalog, save):
        tools = self.bind()
        definitions, seconds = timed(lambda: tools.definitions)
        if save:
            save.write_text(json.dumps([dict(each) for each in definitions]))
        sizes = list(map(definition_bytes, definitions))
        print(
            f"Schemas built in {seconds:.1f} s; median {statistics.median(sizes)} B, largest {max(sizes)} B"
        )
        print("Illegal:", {each.key: faults for each in definitions if (faults := list(faults_in(each)))})

        audience = Audience(tools.request, self.pins)
        errors = {
            tool.key: tool.input(audience).error or tool.output(audience).error for tool in catalog.tools
        }
        errors = {key: error for key, error in errors.items() if error}
        print(f"Not whole, {len(errors)}:", errors)
        messages = list(check_schemas(catalog))
        print("Checks:", dict(Counter(each.id for each in messages)))
        named = " ".join(map(str, messages))
        print("Not whole, and named by no check:", [key for key in errors if key not in named])

    def survey_reads(self, catalog):
        get = Client(raise_request_exception=False, headers=self.headers).get
        first_row = cache(lambda path: first_row_of(get(path)))
        statuses, differing, without_data = Counter(), [], 0
        for tool in (tool for tool in catalog.tools if not tool.writes):
            if (params := self.params_for(tool, first_row)) is None:
                without_data += 1
                continue
            direct = get(tool.route.path(params))
            input = {"params": {public_name(name, params): value for name, value in params.items()}}
            result = self.bind().call({"name": tool.key, "input": input})
            statuses[direct.status_code] += 1
            if not are_equal(result, direct):
                differing.append((tool.key, direct.status_code, result.status))
        total = statuses.total()
        print(f"{total - len(differing)} of {total} reads equal HTTP; the others: {differing}")
        print(f"Their statuses: {dict(statuses)}. {without_data} more need a row that is not there.")

    def params_for(self, tool, first_row):
        """The pinned values, and for each other one that of the first row of the list above it."""
        params = {}
        for name in tool.route.parameters:
            row = self.pins
            if name not in row:
                row = first_row(tool.path.partition(f"{{{name}}}")[0].format(**params))
            field = getattr(tool.route.view, "lookup_field", None) if name == tool.route.lookup else None
            keys = (name, field, "id", "code")
            value = next((row[key] for key in keys if type(row.get(key)) in (int, str)), None)
            if value is None:
                return None
            params[name] = str(value)
        return params


def first_row_of(response):
    body = response.json() if response.status_code == 200 and is_json(response) else []
    rows = body.get("results") if isinstance(body, dict) else body
    return rows[0] if rows and isinstance(rows[0], dict) else {}


def are_equal(result, direct):
    if direct.status_code >= 500:
        # A traceback or an error page is not passed on.
        return result.status == direct.status_code
    body = direct.json() if is_json(direct) else direct.getvalue().decode(errors="replace") or None
    return (result.status, result.body) == (direct.status_code, body)


def is_json(response):
    return "json" in response.get("Content-Type", "")


def timed(work):
    """What it returns, and the processor time that it takes."""
    start = time.process_time()
    return work(), time.process_time() - start
