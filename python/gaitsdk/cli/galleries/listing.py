"""`gaitsdk list` and `info`."""

import json
from collections.abc import Iterator
from itertools import chain
from typing import TYPE_CHECKING, Annotated

import numpy as np
import typer

from gaitsdk.cli.galleries.options import GalleryArgument, JsonOption, ModelOption
from gaitsdk.cli.galleries.output import format_count, format_table, format_time, print_result, show_progress
from gaitsdk.cli.terminal import error_console, escape_control_characters, format_option
from gaitsdk.errors import ModelError, NotFound
from gaitsdk.gallery import Gallery
from gaitsdk.results import Candidate, to_jsonable
from gaitsdk.state.records import NO_DETAILS, UNASSIGNED_ID, GalleryRecord, SampleBatch
from gaitsdk.stores import StoreOptions, open_store

if TYPE_CHECKING:
    from gaitsdk.decisions.health import Health

_MAX_PRINTED_FINDINGS = 10
_REVIEW_PAGE_SIZE = 1000


def run_list(
    gallery: GalleryArgument,
    identity: Annotated[str | None, typer.Argument(help="List this identity's samples.")] = None,
    unsure: Annotated[bool, typer.Option("--unsure", help="List the samples that have no identity.")] = False,
    model: ModelOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the identities, or the samples of one."""
    if unsure and identity is not None:
        raise typer.BadParameter("Pass a name or --unsure, not both.")
    # Reading the store itself needs neither an index nor a decision model.
    with show_progress("Reading"), open_store(gallery, StoreOptions(read_only=True)) as store:
        _, record = store.read_record()
    samples = record.samples or SampleBatch.create_empty()
    if identity is None and not unsure:
        _print_identities(record, samples, as_json)
        return
    identity_id = (
        UNASSIGNED_ID
        if unsure
        else next((entry.canonical_id for entry in record.identities if entry.name == identity), None)
    )
    if identity_id is None:
        raise NotFound(f"The gallery has no identity named {identity!r}. `gaitsdk list` prints the names.")
    _print_samples(samples, identity_id, as_json, _find_likeliest(gallery, model) if unsure else None)


def _find_likeliest(location: str, model: str | None) -> dict[int, Candidate]:
    """Return the most likely identity of each unsure sample that has one, against the current gallery."""
    try:
        with show_progress("Comparing"), Gallery(location, model=model, read_only=True) as opened:
            queue, likeliest = opened.get_review_queue(limit=_REVIEW_PAGE_SIZE), dict[int, Candidate]()
            while True:
                items = (item for group in queue.items for item in group.items if item.identity is None)
                likeliest |= {item.sample_ids[0]: item.candidates[0] for item in items if item.candidates}
                if queue.next_cursor is None:
                    return likeliest
                queue = opened.get_review_queue(limit=_REVIEW_PAGE_SIZE, cursor=queue.next_cursor)
    except ModelError as error:
        # Listing must work without the decision model.
        message = escape_control_characters(error.format_message(format_option))
        error_console.print(f"The likeliest identities are omitted. {message}", soft_wrap=True)
        return {}


def _print_identities(record: GalleryRecord, samples: SampleBatch, as_json: bool) -> None:
    ids, indices, counts = np.unique(samples.identity_ids, return_inverse=True, return_counts=True)
    last_times = np.full(len(ids), -np.inf)
    np.maximum.at(last_times, indices, samples.times)
    totals = dict(zip(ids.tolist(), zip(counts.tolist(), last_times.tolist(), strict=True), strict=True))
    rows = [
        (entry.name, totals[entry.id][0], totals[entry.id][1], entry.named_by_user)
        for entry in record.identities
        if entry.merged_into is None
    ]
    unsure = totals.get(UNASSIGNED_ID, [0])[0]
    keys = ("identity", "samples", "last_seen", "named_by_user")
    lines = format_table(
        ("identity", "samples", "last seen (UTC)", "named by"),
        (
            (name, count, format_time(last), "user" if by_user else "gallery")
            for name, count, last, by_user in rows
        ),
    )
    summary = f"{format_count(len(rows), 'person', 'people')}, {format_count(unsure, 'unsure sample')}"
    result = {"people": [dict(zip(keys, row, strict=True)) for row in rows], "unsure": unsure}
    print_result(as_json, result, chain(lines, [summary]))


def _print_samples(
    samples: SampleBatch, identity_id: int, as_json: bool, likeliest: dict[int, Candidate] | None
) -> None:
    entries: list[dict[str, object]] = []
    cells: list[tuple[object, ...]] = []
    for row in np.flatnonzero(np.asarray(samples.identity_ids) == identity_id).tolist():
        sample, sample_time, by_user = (
            int(samples.ids[row]),
            float(samples.times[row]),
            bool(samples.by_user[row]),
        )
        text, recording, _, source = samples.details.get(sample, NO_DETAILS)
        metadata = json.loads(text) if text else None
        entries.append(
            {
                "id": sample,
                "time": sample_time,
                "labelled_by_user": by_user,
                "recording": recording,
                "source": source,
                "metadata": metadata,
            }
        )
        cells.append(
            (sample, format_time(sample_time), "user" if by_user else "gallery", recording, source, metadata)
        )
        if likeliest is not None:
            entries[-1]["likeliest"] = candidate = likeliest.get(sample)
            description = candidate and f"{candidate.identity} ({candidate.probability:.0%})"
            cells[-1] = (*cells[-1][:2], description, *cells[-1][3:])
    third_column = "labelled by" if likeliest is None else "likeliest"
    lines = format_table(("sample", "time (UTC)", third_column, "recording", "source", "metadata"), cells)
    print_result(as_json, {"samples": entries}, chain(lines, [format_count(len(cells), "sample")]))


def run_info(gallery: GalleryArgument, model: ModelOption = None, as_json: JsonOption = False) -> None:
    """Show the settings, how well the identities are separated, and likely labelling errors."""
    with show_progress("Examining"), Gallery(gallery, model=model, read_only=True) as opened:
        health, retention = opened.health(), opened.retention
        settings = {
            "dimension": opened.dimension,
            "embedder": opened.embedder_name,
            "model": opened.model,
            "pose_model": opened.pose_model,
            "target_fpir": opened.target_fpir,
            "retention": to_jsonable(retention) if retention else None,
        }
    fields = {"people": health.people, "samples": health.samples, "unsure": health.unsure, **settings}
    lines = (f"{name + ':':13}{'-' if value is None else value}" for name, value in fields.items())
    result = to_jsonable(health) | fields
    print_result(as_json, result, chain(lines, _format_health(health)))


def _format_health(health: "Health") -> Iterator[str]:
    if health.rank1 is None:
        yield "separation:  unknown until there are two identities, and one has two recordings"
    else:
        yield (
            f"separation:  {health.separation}. Of {health.examined:,} samples held out in turn, "
            f"{health.rank1:.1%} had the true identity at rank 1, and "
            f"{health.expected_miss_rate:.1%} were not identified."
        )
    duplicates = [f"{a!r} and {b!r} may be one person ({p:.0%})." for a, b, p in health.likely_duplicates]
    mislabelled = [f"Sample {i} of {a!r} may be {b!r} ({p:.0%})." for i, a, b, p in health.likely_mislabelled]
    for findings in (duplicates, mislabelled):
        yield from findings[:_MAX_PRINTED_FINDINGS]
        if len(findings) > _MAX_PRINTED_FINDINGS:
            yield f"--json lists {len(findings) - _MAX_PRINTED_FINDINGS:,} more."
