"""Which GPU a row is about and who owned it, from the labels that a log gives."""

from collections.abc import Mapping, Sequence

import polars as pl

from gpulens_core.records import MAX_LABEL_CHARS
from gpulens_producers.kernel_messages import normal_pci
from gpulens_producers.logs.cells import UNKNOWN
from gpulens_producers.logs.exposition import EXPORTER_POD, MAX_GPU_INDEX

BAD_INDEX = f"a GPU index that is not a whole number up to {MAX_GPU_INDEX}"
GPU_KEY = ("node", "gpu", "gpu_uuid")


def subjects(rows: pl.DataFrame, columns: Mapping[str, Sequence[str]], default_node: str) -> pl.DataFrame:
    """The label columns of samples, and `bad_index`. `columns` has each label's sources, best first."""

    def label(target: str) -> pl.Expr:
        cells = [pl.col(column).str.strip_chars() for column in columns.get(target, ())]
        usable = [pl.when(~cell.str.contains(UNKNOWN)).then(cell) for cell in cells]
        return pl.coalesce(*usable, pl.lit(None, pl.String)).str.head(MAX_LABEL_CHARS)

    index = label("gpu").str.extract(r"(?i)^(?:gpu|nvidia|cuda)?[ :_]?(\d{1,4})(?:[.,]0+)?$").cast(pl.Int32)
    gpu = pl.when(index <= MAX_GPU_INDEX).then(index)
    node = pl.coalesce(label("node"), label("instance").str.replace(r":\d+$", ""), pl.lit(default_node))
    whole_gpu = pl.coalesce(label("gpu_uuid"), pl.format("{}-{}", node, gpu))
    slice_uuid = pl.format("MIG-{}/{}", whole_gpu, label("mig_instance"))
    is_owned = ~label("job").str.contains(EXPORTER_POD, literal=True)
    labels = rows.with_columns(
        node=node,
        gpu=gpu,
        gpu_uuid=pl.coalesce(slice_uuid, label("gpu_uuid")),
        gpu_model=label("gpu_model"),
        pci_bus_id=label("pci_bus_id"),
        parent_uuid=pl.when(slice_uuid.is_not_null()).then(whole_gpu),
        job=pl.when(is_owned).then(label("job")),
        namespace=pl.when(is_owned).then(label("namespace")),
        user=label("user"),
        bad_index=label("gpu").is_not_null() & gpu.is_null(),
    ).drop(rows.columns)
    addresses = {text: normal_pci(text) for text in labels["pci_bus_id"].drop_nulls().unique()}
    return labels.with_columns(pl.col("pci_bus_id").replace(addresses))


def row_subjects(rows: pl.DataFrame, columns: Mapping[str, Sequence[str]], default_node: str) -> pl.DataFrame:
    """As `subjects`, for many rows of few GPUs: each distinct set of labels is worked on once."""
    sources = [column for names in columns.values() for column in names]
    if not sources:
        return subjects(rows.select("line").head(1), columns, default_node).select(
            pl.all().gather(pl.zeros(rows.height, pl.UInt32))
        )
    keys = rows.select(sources)
    distinct = keys.unique()
    labelled = distinct.hstack(subjects(distinct, columns, default_node))
    return keys.join(labelled, on=sources, nulls_equal=True, maintain_order="left").drop(sources)
