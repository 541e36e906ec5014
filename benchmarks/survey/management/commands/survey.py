import json
import statistics
import time

from django.core.management.base import BaseCommand
from django.test import Client, RequestFactory
from django.urls import get_resolver

from kizuna_tools import Toolset
from kizuna_tools.catalog.registry import get_catalog
from tests.support.schemas import faults_in


class Command(BaseCommand):
    help = "Time the catalog, check every schema, and send each GET that needs no id both ways."
    requires_system_checks = []

    def add_arguments(self, parser):
        parser.add_argument("authorization", help="The value of the Authorization header.")

    def handle(self, authorization, **options):
        headers = {"Authorization": authorization, "Host": "localhost"}
        get_resolver().url_patterns  # noqa: B018
        catalog, seconds = timed(get_catalog)
        print(f"{len(catalog.tools)} tools found in {seconds:.3f} s; clashes: {list(catalog.clashes)}")

        definitions, seconds = timed(lambda: [tool.definition() for tool in catalog.tools])
        sizes = [len(json.dumps([each.description, each.input_schema])) for each in definitions]
        print(
            f"Schemas built in {seconds:.1f} s; median {statistics.median(sizes)} B, largest {max(sizes)} B"
        )
        print("Illegal:", {each.key: faults for each in definitions if (faults := list(faults_in(each)))})
        errors = {tool.key: tool.input().error or tool.output().error for tool in catalog.tools}
        print("Left open:", {key: error for key, error in errors.items() if error})

        client = Client(raise_request_exception=False, headers={**headers, "Accept": "application/json"})
        reads = [tool for tool in catalog.tools if not tool.writes and not tool.route.parameters]
        differing = []
        for tool in reads:
            direct = client.get(tool.path)
            result = Toolset("*").bind(RequestFactory().get("/", headers=headers)).call({"name": tool.key})
            is_json = "json" in direct.get("Content-Type", "")
            body = direct.json() if is_json else direct.content.decode() or None
            if (result.status, result.body) != (direct.status_code, body):
                differing.append((tool.key, direct.status_code, result.status))
        print(f"{len(reads) - len(differing)} of {len(reads)} reads equal HTTP; the others: {differing}")


def timed(work):
    start = time.perf_counter()
    return work(), time.perf_counter() - start
