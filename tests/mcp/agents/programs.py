"""Run each program once, with an empty home and environment, and no telemetry or update check."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

from tests.mcp.agents.model import serving
from tests.mcp.node import node

PROMPT = "Use the site's tools."


def claude(home, model, url, headers):
    servers = {"mcpServers": {"site": {"type": "http", "url": url, "headers": headers}}}
    arguments = ["-p", PROMPT, "--strict-mcp-config", "--mcp-config", json.dumps(servers)]
    off = ["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_TELEMETRY", "DISABLE_AUTOUPDATER"]
    env = {"ANTHROPIC_BASE_URL": model, "ANTHROPIC_API_KEY": "sample", "ENABLE_TOOL_SEARCH": "false"}
    return [*arguments, "--tools", "", "--allowedTools", "mcp__site"], env | dict.fromkeys(off, "1")


def codex(home, model, url, headers):
    (home / ".codex").mkdir()
    (home / ".codex/config.toml").write_text(f"""
        model = "scripted"
        model_provider = "scripted"
        check_for_update_on_startup = false
        web_search = "disabled"
        analytics.enabled = false
        feedback.enabled = false
        features = {{ plugins = false, apps = false }}
        otel = {{ exporter = "none", metrics_exporter = "none" }}
        model_providers.scripted = {{ name = "scripted", base_url = "{model}/v1", wire_api = "responses" }}

        [mcp_servers.site]
        url = "{url}"
        http_headers.Authorization = "{headers["Authorization"]}"
        required = true
        default_tools_approval_mode = "approve"
    """)
    return ["exec", "--skip-git-repo-check", PROMPT], {}


def gemini(home, model, url, headers):
    settings = {
        "mcpServers": {"site": {"httpUrl": url, "headers": headers, "trust": True}},
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        "privacy": {"usageStatisticsEnabled": False},
        "telemetry": {"enabled": False},
    }
    (home / ".gemini").mkdir()
    (home / ".gemini/settings.json").write_text(json.dumps(settings))
    env = {"GOOGLE_GEMINI_BASE_URL": model, "GEMINI_API_KEY": "sample", "GEMINI_CLI_TRUST_WORKSPACE": "true"}
    return ["--model", "gemini-2.5-flash", "--prompt", PROMPT], env


PROGRAMS = {"claude": claude, "codex": codex, "gemini": gemini}


def run(folder, name, script, url, token, timeout=180):
    """`folder` is where npm installed the programs."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home, serving(script) as model:
        arguments, env = PROGRAMS[name](Path(home), model, url, {"Authorization": f"Token {token}"})
        env |= {"HOME": home, "PATH": f"{Path(node()).parent}{os.pathsep}{os.defpath}"}
        for proxy, value in {"http_proxy": model, "https_proxy": model, "no_proxy": "127.0.0.1"}.items():
            env |= {proxy: value, proxy.upper(): value}
        command = [Path(folder).resolve() / "node_modules/.bin" / name, *arguments]
        options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True, "timeout": timeout}
        return subprocess.run(command, env=env, cwd=home, **options)
