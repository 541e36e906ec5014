import json
import re
from datetime import date
from html import unescape
from pathlib import Path

import pytest
from django.contrib.auth.models import AnonymousUser
from django.contrib.staticfiles.storage import ManifestStaticFilesStorage
from django.core.exceptions import ImproperlyConfigured
from django.core.management import call_command
from django.template import TemplateSyntaxError, engines
from django.urls import path
from django.utils import translation

import kizuna_tools.assistant
from kizuna_tools import Toolset
from kizuna_tools.assistant import Assistant
from tests.support.examples import examples

pytestmark = pytest.mark.urls(__name__)

urlpatterns = [path("help/", Assistant(name="helper", toolset=Toolset("*"), system="Help.").urls)]


@pytest.fixture
def render(rf):
    def render(source, **context):
        request = rf.get("/")
        request.user = AnonymousUser()
        return engines["django"].from_string("{% load kizuna_chat %}" + source).render(context, request)

    return render


def test_the_tag_names_the_assistants_url_and_the_projects_csrf_header(render, settings):
    settings.CSRF_HEADER_NAME = "HTTP_X_XSRF_TOKEN"

    html = render('{% kizuna_chat "helper" %}')

    assert 'data-url="/help/"' in html
    assert 'data-csrf-header="X-Xsrf-Token"' in html
    assert re.search(r'data-csrf-token="\w{64}"', html)


@pytest.mark.parametrize(
    "option", ["title", "greeting", "placeholder", "notice", "prompts", "device", "id", "class"]
)
def test_arguments_stay_text(render, option):
    html = render(f'{{% kizuna_chat "helper" {option}=text %}}', text='"><b>&')

    assert html.count("&quot;&gt;&lt;b&gt;&amp;") == 1
    assert "<b>" not in html


@pytest.mark.parametrize("option", ["context", "params"])
def test_json_arguments_stay_data(render, option):
    html = render(
        f'{{% kizuna_chat "helper" {option}=value %}}', value={"a": '"><b>&', "on": date(2026, 5, 1)}
    )

    [written] = re.findall(f' {option}="([^"<>]*)"', html)
    assert json.loads(unescape(written)) == {"a": '"><b>&', "on": "2026-05-01"}


@pytest.mark.parametrize(("asked", "given"), [("de-AT", "de"), ("JA", "ja"), ("", "fr"), ('"><', "fr")])
def test_anybody_gets_the_markup_in_their_pages_language_else_their_own(client, asked, given):
    with translation.override("fr"):
        response = client.get("/help/widget/", {"lang": asked}, headers={"Accept-Language": "fr"})

    with translation.override(given):
        assert f">{translation.gettext('Yes')}</button>" in response.text
    assert f'lang="{given}"' in response.text


@pytest.mark.django_db
def test_the_session_is_for_a_signed_in_person(client, admin_user):
    assert client.get("/help/session/").status_code in (401, 403)
    client.force_login(admin_user)

    response = client.get("/help/session/")

    assert response.json()["person"] == str(admin_user.pk)
    assert "no-store" in response["Cache-Control"]


def test_the_block_form_fills_slots_and_escapes_its_variables(render):
    html = render(
        '{% kizuna_chat_block "helper" %}<p slot="notice">{{ name }}</p>{% endkizuna_chat_block %}',
        name="<b>",
    )

    assert re.search(r'</template>\s*<p slot="notice">&lt;b&gt;</p>\s*</kizuna-chat>', html)


@pytest.mark.parametrize("source", examples("widget.md", "django"))
def test_the_manuals_templates_render(render, source):
    assert render(source).count("<kizuna-chat ") == 1


def test_the_csrf_token_reaches_an_include_that_is_given_no_variables(render):
    chat = engines["django"].from_string('{% load kizuna_chat %}{% kizuna_chat "helper" %}')

    assert re.search(r'data-csrf-token="\w{64}"', render("{% include chat only %}", chat=chat))


def test_a_nonce_reaches_the_script_and_every_stylesheet(render):
    tags = re.findall("<(?:script|link) .*>", render('{% kizuna_chat "helper" %}', csp_nonce="abc"))

    assert {'nonce="abc"' in tag for tag in tags} == {True}


def test_the_active_language_sets_the_words_and_the_direction(render):
    with translation.override("ar"):
        html = render('{% kizuna_chat "helper" %}')
        yes = translation.gettext("Yes")

    assert 'lang="ar" dir="rtl"' in html
    assert yes != "Yes"
    assert f">{yes}</button>" in html


@pytest.mark.parametrize(
    ("arguments", "error", "named"),
    [
        ('"helpr"', ImproperlyConfigured, "helpr.*helper"),
        ('"helper" titel="Hi"', TemplateSyntaxError, "titel.*title"),
        ('"helper" theme="blue"', TemplateSyntaxError, "dark.*blue"),
        ('"helper" params="spring"', TemplateSyntaxError, "params.*spring"),
    ],
)
def test_a_mistake_is_named(render, arguments, error, named):
    with pytest.raises(error, match=named):
        render(f"{{% kizuna_chat {arguments} %}}")


class HashedImports(ManifestStaticFilesStorage):
    support_js_module_import_aggregation = True

    def post_process(self, paths, **options):
        """Take each module before those that it imports, which is the order that needs the most passes."""

        def depth(file):
            imported = re.findall(r'^import .* from "(.*)";', file.read_text(encoding="utf-8"), re.M)
            return max((depth(file.parent / name) + 1 for name in imported), default=0)

        worst = sorted(paths, key=lambda name: -depth(Path(self.path(name))))
        return super().post_process({name: paths[name] for name in worst}, **options)


@pytest.mark.parametrize("storage", [ManifestStaticFilesStorage, HashedImports])
def test_collected_files_find_each_other_under_hashed_names(render, settings, tmp_path, storage):
    settings.STATIC_ROOT = tmp_path
    settings.STATICFILES_DIRS = [Path(kizuna_tools.assistant.__file__).with_name("static")]
    settings.STATICFILES_FINDERS = ["django.contrib.staticfiles.finders.FileSystemFinder"]
    settings.STORAGES = {"staticfiles": {"BACKEND": f"{storage.__module__}.{storage.__name__}"}}

    call_command("collectstatic", interactive=False, verbosity=0, skip_checks=True)

    hashed = json.loads((tmp_path / "staticfiles.json").read_text())["paths"]
    assert hashed["kizuna_tools/chat/chat.js"] in render('{% kizuna_chat "helper" %}')
    modules = [tmp_path / name for name in hashed.values() if name.endswith(".js")]
    imported = [
        module.parent / name
        for module in modules
        for name in re.findall(r'^import .* from "(.*)";', module.read_text(encoding="utf-8"), re.M)
    ]
    assert {file.exists() for file in imported} == {True}
    assert {file in modules for file in imported} == {storage is HashedImports}
