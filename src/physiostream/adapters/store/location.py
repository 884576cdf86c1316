"""What `--data` names: a folder with a SQLite store, or a cluster's database."""

from dataclasses import dataclass, field
from pathlib import Path

from physiostream.adapters.errors import UserError
from physiostream.adapters.store.schema import URL_SCHEMES, Database
from physiostream.adapters.store.sqlite import data_folder, visit_store


@dataclass(frozen=True)
class Cluster:
    url: str = field(repr=False)
    """It may hold a password."""

    def __str__(self) -> str:
        return "the cluster's store"


Place = Path | Cluster


def place_of(given: str | None) -> Place:
    return Cluster(given) if given and given.startswith(URL_SCHEMES) else data_folder(given)


def visit(place: Place) -> Database:
    """Open a store beside its engine or its workers, if it has any."""
    if isinstance(place, Path):
        return visit_store(place)
    from physiostream.adapters.store.postgres.database import visit_postgres

    return visit_postgres(place.url)


def visit_workers(cluster: Cluster) -> Database:
    """For a change, which only the worker that has the subject may make."""
    from physiostream.adapters.store.postgres.leases import Census

    if not Census.of(database := visit(cluster)).workers:
        database.close()
        raise UserError("no worker is running, and only a worker can change a cluster's store")
    return database
