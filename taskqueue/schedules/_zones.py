"""Loading a time zone by name, and extracting one from a cron expression."""

import re
from contextlib import suppress
from difflib import get_close_matches
from functools import cache, lru_cache
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from taskqueue._model.errors import InvalidSchedule

_ZONE_NAME = re.compile(r"[\w+-]{1,32}(/[\w+-]{1,32}){0,2}", re.ASCII)
_HOST_ZONES = ("localtime", "posixrules")  # These differ between hosts.
_REGION_PREFIX = re.compile(r"[a-z]+/[a-z]", re.IGNORECASE)  # Unlike a step, such as MON/2.


def split_timezone(cron: str, timezone: str) -> tuple[str, str]:
    """`resolve_timezone` for a form, whose `timezone` input is prefilled with UTC."""
    return resolve_timezone(cron, None if timezone == "UTC" else timezone)


def resolve_timezone(cron: str, timezone: str | None) -> tuple[str, str]:
    """Return `cron` without its time zone, and the canonical name of the zone that applies.

    A zone may follow the expression, or precede it as `CRON_TZ=` or `TZ=`. With no zone in either
    argument, it is UTC. Raises `InvalidSchedule` for an unknown zone, or for two different ones.
    """
    timezone = None if timezone is None else load_zone(str(timezone)).key
    fields, zones = cron.split(), []
    if fields and fields[0].upper().startswith(("CRON_TZ=", "TZ=")):
        zones.append(load_zone(fields.pop(0).partition("=")[2]).key)
    if len(fields) > (1 if fields and fields[0].startswith("@") else 5):
        last_field = fields[-1]
        if _REGION_PREFIX.match(last_field) or (last_field[0].isalpha() and _find_zone(last_field)):
            zones.append(load_zone(fields.pop()).key)
    if len(set(zones)) > 1:
        raise InvalidSchedule(
            f"The cron expression has two time zones, {zones[0]!r} and {zones[1]!r}. Remove one."
        )
    if zones and timezone not in (None, zones[0]):
        raise InvalidSchedule(
            f"The cron expression has the time zone {zones[0]!r}, but timezone={timezone!r}. "
            "Remove one, or make them equal."
        )
    return " ".join(fields), zones[0] if zones else timezone or "UTC"


def load_zone(name: str) -> ZoneInfo:
    """The IANA zone `name`, in any case. Raises `InvalidSchedule` if there is none."""
    if zone := _find_zone(name):
        return zone
    truncated_name = name[:100]
    raise InvalidSchedule(
        f"{truncated_name!r} is not a known time zone. "
        f"Write an IANA name, such as {_suggest_zone(truncated_name)!r}."
    )


@lru_cache(maxsize=1024)
def _find_zone(name: str) -> ZoneInfo | None:
    if not _ZONE_NAME.fullmatch(name) or name.lower() in _HOST_ZONES:
        return None
    # A directory of zones is an OSError, and another file among them a ValueError.
    with suppress(ZoneInfoNotFoundError, OSError, ValueError):
        return ZoneInfo(name)
    canonical_name = _index_zones().get(name.lower())
    return ZoneInfo(canonical_name) if canonical_name else None


@cache
def _index_zones() -> dict[str, str]:
    """Canonical names by their lowercase form. It opens every zone file, so it is a fallback."""
    return {zone.lower(): zone for zone in sorted(available_timezones().difference(_HOST_ZONES))}


def _suggest_zone(name: str) -> str:
    zones = _index_zones()
    spellings = {key.rpartition("/")[2]: zone for key, zone in zones.items()} | zones
    matches = get_close_matches(name.lower(), spellings, n=1, cutoff=0.8)
    return spellings[matches[0]] if matches else "Europe/Paris"
