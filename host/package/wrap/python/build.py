"""Makes a component from Python. `vivarium wrap` and `vivarium build` run this, with the tools in `requirements.txt`.

It prints its progress on standard error. On standard output it prints one JSON object: `made` with what it learnt
of a server, or `refused` with the reason.
"""

import argparse
import json
import os
import sys
from pathlib import Path

# Python runs this in isolated mode, which leaves the script's own folder off the path.
sys.path.insert(0, os.path.dirname(os.path.abspath(__file__)))

import native
from builder import plugin, server
from builder.job import Job, Refusal


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--cache", type=Path, required=True, help="Vivarium's cache folder")
    parser.add_argument("--work", type=Path, required=True, help="a folder for this build's own files")
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--cc", action="append", help="one word of the command of a C compiler for WASI")
    parser.add_argument("--bin")
    parser.add_argument("--with", dest="extra", action="append", default=[], help="a dependency")
    parser.add_argument("kind", choices=["pypi", "folder", "plugin"])
    parser.add_argument("source", help="a requirement, or a project's folder")
    given = parser.parse_args()
    job = Job(given.cache.absolute(), given.work.absolute(), given.output.absolute(), given.cc)
    report: dict[str, object]
    try:
        if given.kind == "plugin":
            plugin.build(job, Path(given.source).absolute(), given.extra)
            report = {"made": None}
        else:
            source = Path(given.source).absolute() if given.kind == "folder" else given.source
            report = {"made": server.wrap(job, source, given.extra, given.bin)}
    except (Refusal, native.Failure) as refusal:
        report = {"refused": str(refusal)}
    except OSError as error:
        report = {"refused": f"{error.filename}: {error.strerror}" if error.filename else str(error)}
    print(json.dumps(report))


main()
