"""`start_from`: reading a team's own file of tokens and ids into a vocabulary, in which every token keeps its id."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from clickprep_core.arrow_arrays import batch_of, is_null, to_arrow, to_numpy
from clickprep_core.errors import InputError, errors_in, first_few
from clickprep_core.location import Location
from clickprep_core.progress import log
from clickprep_core.settings import checked, require_known
from clickprep_core.text.dialect import Columns
from preproc.features.feature import Feature
from preproc.features.joins import SideTable
from preproc.features.plan import FeaturePlan, Vocabulary
from preproc.features.recipe import TABLE_SETTINGS, Recipe
from preproc.features.steps.ids import MOST_IDS
from preproc.features.steps.reading import Lower
from preproc.logs.header import Column
from preproc.logs.raw_block import RawBlock
from preproc.logs.readers.base import LogFile
from preproc.logs.readers.parquet.file import open_parquet
from preproc.logs.values import Faults, read_numbers, read_tokens
from preproc.pipeline.records import GivenVocabulary
from preproc.pipeline.tables import converted_blocks, require_room
from preproc.planning.tables import errors_in_reading, found_at_path, position_in
from preproc.vocabulary.files import write_vocabulary
from preproc.vocabulary.saved import SavedTransform

_STANDS_FOR_NONE = re.compile(r"<.*>|\[.*\]|__.*__")  # such as <pad> and [UNK]
_MOST_UNUSED_IDS, _MOST_IDS_PER_TOKEN = 1_000_000, 10  # beyond both, the ids cannot index an embedding table


@dataclass(frozen=True)
class StartFile:
    file: LogFile
    token: Column | None
    id: Column | None


def find_start_files(
    recipe: Recipe, inputs: Sequence[Location], saved: SavedTransform | None
) -> dict[str, StartFile]:
    """Open each vocabulary's file, which is looked for as a table is. A saved dataset has its ids already."""
    found, earlier = {}, _stated(saved.recipe) if saved else {}
    for name, own in _stated(recipe).items():
        with errors_in_reading(f"vocabularies: {name}: start_from"):
            if saved and name not in earlier:
                raise InputError(
                    f"the vocabulary in {saved.location} has ids of its own, which stay; leave it out"
                )
            if saved:
                log.info(f"{name}: the ids of {saved.location} stay, and `start_from` is not read again")
                continue
            settings = {setting: value for setting, value in own.items() if setting in TABLE_SETTINGS}
            key = own.get("token", "token")
            table = SideTable(name, own["path"], {key: key}, None, settings)
            file, *others = found_at_path(table, recipe, inputs)
            if others:
                raise InputError(
                    f"{Location.of(own['path'])} holds {1 + len(others)} files; join them into one"
                )
            found[name] = StartFile(file, own.get("token"), own.get("id"))
    return found


def without_secrets(recipe: Recipe) -> Recipe:
    """Take the secrets out of the URLs of `start_from`, as the manifest holds the recipe."""
    stated = _stated(recipe)

    def recorded(name: str, settings: Any) -> Any:
        own = stated.get(name)
        return settings | {"start_from": own | {"path": str(Location.of(own["path"]))}} if own else settings

    vocabularies = {name: recorded(str(name), own) for name, own in (recipe.vocabularies or {}).items()}
    return recipe.updated({"vocabularies": vocabularies}) if stated else recipe


def _stated(recipe: Recipe) -> dict[str, dict[str, Any]]:
    stated = {}
    for name, settings in (recipe.vocabularies or {}).items():
        if isinstance(settings, dict) and (own := settings.get("start_from")) is not None:
            with errors_in(f"vocabularies: {name}: start_from"):
                own = own if isinstance(own, dict) else {"path": own}
                require_known(own, ["path", "token", "id", *TABLE_SETTINGS])
                path = os.fspath(own["path"]) if isinstance(own.get("path"), os.PathLike) else own.get("path")
                for column in own.keys() & {"token", "id"}:
                    checked(column, own[column], Column)
                stated[str(name)] = own | {"path": checked("path", path, str)}
    return stated


def read_start_files(
    plan: FeaturePlan, files: Mapping[str, StartFile], folder: Callable[[], Path], room: int
) -> dict[str, GivenVocabulary]:
    """Write each as a vocabulary file in `folder`, with counts of 0. Its tokens may take `room` bytes."""
    given = dict[str, GivenVocabulary]()
    for own in (each for each in plan.vocabularies if each.name in files):
        start, path = files[own.name], folder() / f"given-{len(given)}"
        with errors_in_reading(f"vocabularies: {own.name}: start_from"):
            tokens = _in_id_order(*_read(start, own, plan.features_of(own), room), own, start)
        kept = batch_of({"token": tokens, "count": np.zeros(len(tokens), np.int64)})
        written = write_vocabulary(path, [kept], 1 + own.unknown)
        given[own.name] = GivenVocabulary(len(tokens), written.digest, path)
    return given


def _columns(start: StartFile, vocabulary: str) -> tuple[list[int], int | None]:
    """Give the positions of the tokens and the ids; or that of the tokens alone, and the first row's id."""
    header, token, id = start.file.header, start.token, start.id
    names = header.names or ()
    is_nvtabular = id is None and names[1:2] == tuple(f"{name}_size" for name in names[:1])
    index = _pandas_index(start.file)
    if is_nvtabular and index:  # Categorify has the ids in the index
        token, id = 0, index if isinstance(index, str) else None
    if token is None:
        token = next((name for name in ("token", vocabulary) if header.find(name) is not None), None)
    is_counted = (
        isinstance(index, dict) and index["step"] == 1 and (is_nvtabular or index["name"] == (id or "id"))
    )
    if token is not None and is_counted:
        return [position_in(header, token)], index["start"]
    if token is None or (id is None and header.find("id") in (None, header.find(token))):
        raise InputError(
            f"{header.place}: expected the columns token and id, and found {first_few(names) or 'no names'}; "
            "write `start_from: {path: FILE, token: COLUMN, id: COLUMN}`, with names or positions from 0"
        )
    return [position_in(header, token), position_in(header, "id" if id is None else id)], None


def _pandas_index(file: LogFile) -> Any:
    """Give the column that holds a frame's index. One that counts up is only described, as a dict."""
    if file.log.source.form != "parquet":
        return None
    with open_parquet(file.log.source) as opened:
        return next(iter((opened.schema.pandas_metadata or {}).get("index_columns", ())), None)


def _read(
    start: StartFile, vocabulary: Vocabulary, features: Sequence[Feature], room: int
) -> tuple[pa.Array, NDArray[np.int64], NDArray[np.int64]]:
    """Give the tokens, their ids and their lines. The ids for missing and unknown tokens are left out."""
    positions, first_id = _columns(start, vocabulary.name)
    wanted = start.file.log_of(Columns(tokens=tuple(positions)), positions[1:])

    def converted(block: RawBlock) -> RawBlock:
        faults: Faults = {}
        of_tokens, of_ids = block.findings(0, faults), block.findings(len(positions) - 1, faults)
        rules = replace(of_tokens.rules, is_exact=features[0].is_exact)
        tokens = read_tokens(block.arrays[0], replace(of_tokens, rules=rules))
        if all(Lower() in feature.parts for feature in features):
            tokens = Lower().apply(tokens, of_tokens)
        ids = read_numbers(block.arrays[1], of_ids) if first_id is None else block.lines + (first_id - 1.0)
        is_token, is_id = ~is_null(tokens), (ids >= 0) & (ids < MOST_IDS) & (ids == np.floor(ids))
        of_ids.refuse(is_token & ~is_id, lambda _: f"an id is a whole number from 0 to {MOST_IDS - 1}")
        is_taken = is_token & (ids <= vocabulary.unknown)
        for row in np.flatnonzero(is_taken):
            is_taken[row] = not _STANDS_FOR_NONE.fullmatch(tokens[row].as_py())
        of_tokens.refuse(is_taken, lambda row: _taken(tokens[row].as_py(), int(ids[row]), vocabulary.unknown))
        kept = to_arrow(np.where(is_id, ids, 0).astype(np.int64))
        return block.with_arrays([tokens, kept], ["token", "id"]).without(faults)

    tokens, ids, lines, size = [], [], [], 0
    for block in converted_blocks(wanted, converted):
        rows = np.flatnonzero(to_numpy(block.arrays[1]) > vocabulary.unknown)
        tokens.append(block.arrays[0].take(to_arrow(rows)))
        ids.append(to_numpy(block.arrays[1])[rows])
        lines.append(block.lines[rows])
        require_room({"token": (size := size + tokens[-1].nbytes)}, sum(map(len, ids)), room)
    if all(own.null_count == len(own) for own in tokens):
        raise InputError(f"{start.file.header.place}: holds no tokens")
    return pa.concat_arrays(tokens), np.concatenate(ids), np.concatenate(lines)


def _taken(token: str, id: int, unknown: int) -> str:
    if id:
        return f"{token!r:.60} has the id {id}, but `unknown: {unknown}` sets that aside for unknown tokens"
    return f"{token!r:.60} has the id 0, which stands for missing; move it, and its row of your table, to a free id"


def _in_id_order(
    tokens: pa.Array,
    ids: NDArray[np.int64],
    lines: NDArray[np.int64],
    vocabulary: Vocabulary,
    start: StartFile,
) -> pa.Array:
    """Ids run without a gap in a vocabulary, so one that the file skips gets a token that says so."""
    place, first, size = start.file.header.place, 1 + vocabulary.unknown, int(ids.max()) + 1
    kept = np.flatnonzero(~is_null(tokens))  # an id without a token still counts towards `size`
    tokens, ids, lines = tokens.take(to_arrow(kept)), ids[kept], lines[kept]
    for what, numbers in (("token", to_numpy(tokens.dictionary_encode().indices)), ("id", ids)):
        order = np.argsort(numbers, kind="stable")
        if len(repeats := np.flatnonzero(np.diff(numbers[order]) == 0)):
            one, other = order[repeats[0] : repeats[0] + 2]
            value = tokens[other].as_py() if what == "token" else int(ids[other])
            raise InputError(
                f"{place}:{lines[other]}: the {what} {value!r:.60} is also at {place}:{lines[one]}"
            )
    if size > max(len(ids) + _MOST_UNUSED_IDS, len(ids) * _MOST_IDS_PER_TOKEN):
        raise InputError(
            f"{place}: its {len(ids):,} tokens have ids up to {size - 1:,}, which are no rows of a table"
        )
    if size > (vocabulary.max_cardinality or size):
        raise InputError(f"{place}: has ids up to {size - 1:,}; raise max_cardinality to {size} or more")
    unused = np.setdiff1d(np.arange(first, size), ids, assume_unique=True)
    stand_ins = pa.array([f"<unused id {id}>" for id in unused.tolist()], pa.string())
    return pa.concat_arrays([tokens, stand_ins]).take(to_arrow(np.argsort(np.concatenate([ids, unused]))))
