"""Where packages come from. uv installs them, under the settings that the user has made for pip."""

import ast
import base64
import hashlib
import html.parser
import http.client
import os
import subprocess
import sys
import urllib.parse
import urllib.request
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import InvalidSdistFilename, parse_sdist_filename
from packaging.version import InvalidVersion, Version

from .job import Job, Refusal

_PYPI = "https://pypi.org/simple"
_TIMEOUT_SECONDS = 60
_MAX_DOWNLOAD_BYTES = 100 << 20
# For each of pip's settings, uv's variable and what it puts between several values.
_SETTINGS = {
    "index-url": ("UV_DEFAULT_INDEX", " "),
    "extra-index-url": ("UV_INDEX", " "),
    "find-links": ("UV_FIND_LINKS", ","),
    "trusted-host": ("UV_INSECURE_HOST", " "),
    "cert": ("SSL_CERT_FILE", " "),
    "client-cert": ("SSL_CLIENT_CERT", " "),
    "proxy": ("ALL_PROXY", " "),
    "default-timeout": ("UV_HTTP_TIMEOUT", " "),
}


def configure(job: Job) -> None:
    """Sets the variables that every run of uv from this process will read. One that the user has set is kept."""
    listed = subprocess.run(
        [sys.executable, "-I", "-m", "pip", "config", "list"], capture_output=True, text=True, check=False
    )
    found = dict(line.split("=", 1) for line in listed.stdout.splitlines() if "=" in line)
    for name, (variable, separator) in _SETTINGS.items():
        keys = (f"{section}.{name}" for section in (":env:", "install", "global"))
        if (value := next(filter(None, map(found.get, keys)), None)) and not _is_set(variable):
            words = [ast.literal_eval(value)] if "cert" in name else ast.literal_eval(value).split()
            # pip passes over a folder of wheels that does not exist, and uv does not.
            words = [word for word in words if name != "find-links" or "://" in word or os.path.exists(word)]
            if words:
                os.environ[variable] = separator.join(words)
    os.environ.setdefault("UV_SYSTEM_CERTS", "1")
    # A project's own settings for uv could name another index, and a shared cache could hold what it once built.
    os.environ.update(UV_NO_CONFIG="1", UV_CACHE_DIR=str(job.cache / "toolchains" / "uv-cache"))
    os.environ.update(UV_PYTHON_DOWNLOADS="never", UV_COMPILE_BYTECODE="0")


def _is_set(variable: str) -> bool:
    return variable in os.environ or (variable == "UV_DEFAULT_INDEX" and "UV_INDEX_URL" in os.environ)


@dataclass(frozen=True)
class SourceArchive:
    version: Version
    name: str
    url: str

    def download(self, folder: Path) -> Path:
        address, fragment = urllib.parse.urldefrag(self.url)
        content, (algorithm, _, digest) = _get(address), fragment.partition("=")
        if algorithm in hashlib.algorithms_guaranteed and hashlib.new(algorithm, content).hexdigest() != digest:
            raise Refusal(f"{self.name} does not have the digest that its index gives")
        (folder / self.name).write_bytes(content)
        return folder / self.name


def source_archives(package: str) -> list[SourceArchive]:
    """Lists a package's source distributions at the first index that has any, the newest first."""
    default = os.environ.get("UV_DEFAULT_INDEX") or os.environ.get("UV_INDEX_URL") or _PYPI
    for index in (*os.environ.get("UV_INDEX", "").split(), default):
        if found := list(_listed(f"{index.rstrip('/')}/{package}/")):
            return sorted(found, key=lambda archive: archive.version, reverse=True)
    return []


class _Links(html.parser.HTMLParser):
    """PEP 503's page of a package, less the files that PEP 592 marks as withdrawn."""

    def __init__(self) -> None:
        super().__init__()
        self.addresses: list[str] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        values = dict(attrs)
        if tag == "a" and "data-yanked" not in values:
            self.addresses.append(values.get("href") or "")


def _listed(page: str) -> Iterator[SourceArchive]:
    links = _Links()
    links.feed(_get(page, may_be_missing=True).decode(errors="replace"))
    for address in links.addresses:
        url = urllib.parse.urljoin(page, address)
        name = urllib.parse.unquote(urllib.parse.urlsplit(url).path).rpartition("/")[2]
        try:
            yield SourceArchive(parse_sdist_filename(name)[1], name, url)
        except (InvalidSdistFilename, InvalidVersion):
            continue


def _get(url: str, *, may_be_missing: bool = False) -> bytes:
    parts = urllib.parse.urlsplit(url)
    user, _, host = parts.netloc.rpartition("@")
    bare = parts._replace(netloc=host).geturl()
    if parts.scheme not in ("http", "https"):
        raise Refusal(f"{bare} is not an address on the web")
    request = urllib.request.Request(bare, headers={"Accept": "text/html, */*;q=0.1"})
    if user:
        request.add_unredirected_header("Authorization", f"Basic {_basic(user)}")
    try:
        with urllib.request.urlopen(request, timeout=_TIMEOUT_SECONDS) as response:
            content: bytes = response.read(_MAX_DOWNLOAD_BYTES + 1)
    except (OSError, http.client.HTTPException) as error:
        if may_be_missing and getattr(error, "code", None) == 404:
            return b""
        raise Refusal(f"cannot download {bare}: {error}") from None
    if len(content) > _MAX_DOWNLOAD_BYTES:
        raise Refusal(f"{bare} is larger than {_MAX_DOWNLOAD_BYTES >> 20} MiB")
    return content


def _basic(user: str) -> str:
    return base64.b64encode(urllib.parse.unquote(user if ":" in user else f"{user}:").encode()).decode()
