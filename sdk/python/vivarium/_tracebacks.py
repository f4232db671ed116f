"""Tracebacks as their author wants them: their own files by their own names, and none of the SDK's."""

import traceback

# Where `vivarium build` puts the plugin's files.
_ROOT = "/.plugin/"
# The numbered folders held the runtime and the entry module while the plugin was built.
_HIDDEN = (f"{_ROOT}sdk/", f"{_ROOT}runtime/", "/0/", "/2/", "<frozen importlib")
# The host drops lines past its log rate, and the last ones matter most.
_MOST_FRAMES = 20


def summary(error: BaseException) -> str:
    words = str(error).replace(_ROOT, "")
    return f"{type(error).__name__}: {words}" if words else type(error).__name__


def render(error: BaseException) -> str:
    report = traceback.TracebackException.from_exception(error, lookup_lines=False)
    pending = [report]
    while pending:
        link = pending.pop()
        frames = [frame for frame in link.stack if not frame.filename.startswith(_HIDDEN)]
        if len(frames) > _MOST_FRAMES:
            del frames[_MOST_FRAMES // 2 : -_MOST_FRAMES // 2]
        link.stack[:] = frames
        pending += filter(None, [link.__cause__, link.__context__, *(getattr(link, "exceptions", None) or [])])
    return "".join(report.format()).replace(_ROOT, "")
