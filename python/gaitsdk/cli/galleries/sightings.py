"""`gaitsdk sightings`."""

import csv
import json
import re
import sys
import time
from collections.abc import Iterable
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path
from typing import Annotated

import typer

from gaitsdk.cli.galleries.options import GalleryArgument, JsonOption, ModelOption
from gaitsdk.cli.galleries.output import format_count, format_table, format_time, print_result
from gaitsdk.cli.terminal import escape_control_characters
from gaitsdk.gallery import Gallery
from gaitsdk.gallery.sightings import Sighting
from gaitsdk.io.atomic import write_atomically

_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_CSV_COLUMNS = (
    *("id", "source", "start", "end", "status", "identity", "probability"),
    *("likeliest", "likeliest_probability", "sample_id", "metadata"),
)
# A spreadsheet evaluates a field that starts with one of these.
_FORMULA_PREFIXES = ("=", "+", "-", "@")


def parse_time(text: str) -> float:
    """Parse ISO 8601 (UTC unless it has an offset), seconds since 1970, or an age such as 2h."""
    try:
        if match := re.fullmatch(r"([\d.]+)([smhd])", text):
            return time.time() - float(match[1]) * _UNIT_SECONDS[match[2]]
        if re.fullmatch(r"\d{9,}(\.\d*)?", text):
            return float(text)
        parsed = datetime.fromisoformat(text)
    except ValueError:
        raise typer.BadParameter(f"{text!r} is not a time such as 2025-05-01T08:30+02:00, or 2h.") from None
    return parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()


def run_sightings(
    gallery: GalleryArgument,
    identity: Annotated[str | None, typer.Argument(help="Only this identity's.")] = None,
    source: Annotated[str | None, typer.Option(help="Only this camera's.")] = None,
    since: Annotated[
        float | None,
        typer.Option(parser=parse_time, metavar="TIME", help="A date and time (UTC), or an age such as 2h."),
    ] = None,
    until: Annotated[float | None, typer.Option(parser=parse_time, metavar="TIME")] = None,
    limit: Annotated[int | None, typer.Option(min=1, help="Only the latest so many.")] = None,
    save_thumbnails: Annotated[
        Path | None, typer.Option(help="A directory in which to write each thumbnail as ID.jpg.")
    ] = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    as_json: JsonOption = False,
    model: ModelOption = None,
) -> None:
    """List who was seen, where and when, latest first."""
    if as_csv and as_json:
        raise typer.BadParameter("Pass --csv or --json, not both.")
    with Gallery(gallery, model=model, read_only=True) as opened:
        sightings = opened.find_sightings(identity, source=source, since=since, until=until, limit=limit)
        for sighting in sightings:
            if save_thumbnails and (jpeg := opened.get_sighting_thumbnail(sighting.id)):
                with write_atomically(save_thumbnails / f"{sighting.id}.jpg") as file:
                    file.write(jpeg)
    if as_csv:
        _print_csv(sightings)
        return
    lines = format_table(
        ("sighting", "start (UTC)", "seconds", "source", "status", "identity", "likeliest"),
        (
            (
                *(s.id, format_time(s.start), f"{s.end - s.start:.1f}", s.source, s.status, s.identity),
                next((f"{c.identity} ({c.probability:.0%})" for c in s.candidates), None),
            )
            for s in sightings
        ),
    )
    print_result(as_json, {"sightings": sightings}, chain(lines, [format_count(len(sightings), "sighting")]))


def _print_csv(sightings: Iterable[Sighting]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(_CSV_COLUMNS)
    for s in sightings:
        start, end = (datetime.fromtimestamp(t, UTC).isoformat("T", "milliseconds") for t in (s.start, s.end))
        likeliest = next(((c.identity, round(c.probability, 4)) for c in s.candidates), (None, None))
        metadata = s.metadata and json.dumps(s.metadata, ensure_ascii=False)
        fields = s.id, s.source, start, end, s.status, s.identity, round(s.probability, 4), *likeliest
        writer.writerow(map(_escape_field, (*fields, s.sample_id, metadata)))


def _escape_field(value: object) -> object:
    if not isinstance(value, str):
        return value
    return "'" * value.lstrip().startswith(_FORMULA_PREFIXES) + escape_control_characters(value)
