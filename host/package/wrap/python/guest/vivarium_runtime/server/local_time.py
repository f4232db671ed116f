"""Local time by the variable `TZ`. WASI's C library knows only UTC, and `time` and `datetime` both ask it."""

import datetime
import gc
import io
import os
import re
import sys
import time
import zoneinfo
from contextlib import suppress
from typing import Any

from ..patching import patch

_Moment, _Day = datetime.datetime, datetime.date
# RFC 8536: a file with no transitions, whose footer is a rule as POSIX writes it.
_EMPTY_ZONE_FILE = (b"TZif2" + bytes(39)) * 2

# `None` stands for UTC.
_zone: datetime.tzinfo | None = None
_real_time = dict(vars(time))
_real_moment: dict[str, Any] = dict(vars(_Moment))
# Bytecode that has specialised itself may still point at these.
_real_day = dict(vars(_Day))


def follow_variable() -> None:
    """As `time.tzset`."""
    global _zone
    _zone = _zone_named(os.environ.get("TZ", "").removeprefix(":"))
    year = time.gmtime().tm_year
    seasons = [_Moment(year, month, 1, tzinfo=_zone or datetime.timezone.utc) for month in (1, 7)]
    summer, winter = sorted((-_offset(moment), moment.tzname()) for moment in seasons)
    patch(time, timezone=winter[0], altzone=summer[0], daylight=int(winter != summer), tzname=(winter[1], summer[1]))


def _zone_named(name: str) -> datetime.tzinfo | None:
    if name in ("", "UTC"):
        return None
    with suppress(KeyError, ValueError, OSError):
        return zoneinfo.ZoneInfo(name.rpartition("/zoneinfo/")[2])
    with suppress(ValueError):
        return zoneinfo.ZoneInfo.from_file(io.BytesIO(_EMPTY_ZONE_FILE + f"\n{name}\n".encode()), name)
    print(f"TZ is {name!r}, which is no time zone, so local time is UTC", file=sys.stderr)
    return None


def _offset(moment: datetime.datetime) -> int:
    return int((moment.utcoffset() or datetime.timedelta()).total_seconds())


def _localtime(seconds: float | None = None, /) -> object:
    if _zone is None:
        return _real_time["localtime"](seconds)
    moment = _Moment.fromtimestamp((time.time() if seconds is None else seconds) // 1, _zone)
    return time.struct_time((*moment.timetuple(), moment.tzname(), _offset(moment)))


def _mktime(parts: tuple[int, ...], /) -> float:
    as_utc: float = _real_time["mktime"](parts)
    if _zone is None:
        return as_utc
    moment = _Moment.fromtimestamp(as_utc, datetime.timezone.utc).replace(tzinfo=_zone)
    choices = [moment, moment.replace(fold=1)]
    return next((it for it in choices if bool(it.dst()) == bool(parts[8])), moment).timestamp()


def _strftime(form: str, parts: Any = None, /) -> object:  # noqa: ANN401
    parts = _localtime() if parts is None else parts
    if _zone and getattr(parts, "tm_zone", None):
        minutes = abs(parts.tm_gmtoff) // 60
        offset = f"{'-' if parts.tm_gmtoff < 0 else '+'}{minutes // 60:02}{minutes % 60:02}"
        form = re.sub("%.", lambda code: {"%Z": parts.tm_zone, "%z": offset}.get(code[0], code[0]), form)
    return _real_time["strftime"](form, parts)


def _asctime(parts: object = None, /) -> object:
    return _real_time["asctime"](_localtime() if parts is None else parts)


def _ctime(seconds: float | None = None, /) -> object:
    return _asctime(_localtime(seconds))


def _now(cls: type, tz: datetime.tzinfo | None = None) -> object:
    moment = _real_moment["now"](cls, tz or _zone)
    return moment.replace(tzinfo=None) if _zone and not tz else moment


def _fromtimestamp(cls: type, timestamp: float, tz: datetime.tzinfo | None = None) -> object:
    moment = _real_moment["fromtimestamp"](cls, timestamp, tz or _zone)
    return moment.replace(tzinfo=None) if _zone and not tz else moment


def _aware(moment: datetime.datetime) -> datetime.datetime:
    return moment.replace(tzinfo=_zone) if _zone and moment.utcoffset() is None else moment


def _timestamp(self: datetime.datetime) -> object:
    return _real_moment["timestamp"](_aware(self))


def _astimezone(self: datetime.datetime, tz: datetime.tzinfo | None = None) -> object:
    moment = _real_moment["astimezone"](_aware(self), tz or _zone)
    if _zone and not tz:
        return moment.replace(tzinfo=datetime.timezone(moment.utcoffset(), moment.tzname()), fold=0)
    return moment


def _day_of(cls: type, timestamp: float, /) -> object:
    moment = _Moment.fromtimestamp(timestamp)
    return cls(moment.year, moment.month, moment.day)


def _today(cls: type[datetime.date]) -> object:
    return cls.fromtimestamp(time.time())


def install() -> None:
    functions: dict[str, Any] = {
        "localtime": _localtime,
        "mktime": _mktime,
        "strftime": _strftime,
        "asctime": _asctime,
        "ctime": _ctime,
    }
    # Like a builtin, a static method binds to no instance when a class keeps it, as `logging.Formatter` does.
    patch(time, tzset=follow_variable, **{name: staticmethod(function) for name, function in functions.items()})
    # Native modules need these very classes, which are immutable to Python. The collector leads to their namespaces.
    [of_moments], [of_days] = gc.get_referents(vars(_Moment)), gc.get_referents(vars(_Day))
    of_moments.update(now=classmethod(_now), fromtimestamp=classmethod(_fromtimestamp))
    of_moments.update(timestamp=_timestamp, astimezone=_astimezone)
    of_days.update(fromtimestamp=classmethod(_day_of), today=classmethod(_today))
    vars(sys)["_clear_internal_caches"]()
