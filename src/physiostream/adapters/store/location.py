"""Open the store that `--data` names, which is a folder with a SQLite file or a cluster's database."""

from dataclasses import dataclass, field
from pathlib import Path

from physiostream.adapters.errors import UserError
from physiostream.adapters.store.schema import URL_SCHEMES, Database
from physiostream.adapters.store.sqlite import data_folder, open_sqlite_shared


@dataclass(frozen=True)
class ClusterUrl:
    """This wraps the URL of a cluster's database, so that its password is never printed."""

    url: str = field(repr=False)
    """It may hold a password."""

    def __str__(self) -> str:
        return "the cluster's store"


StoreLocation = Path | ClusterUrl


def location_of(given: str | None) -> StoreLocation:
    """Return the location that a `--data` value names. Without a value, it is the user's data folder."""
    return ClusterUrl(given) if given and given.startswith(URL_SCHEMES) else data_folder(given)


def open_shared(location: StoreLocation) -> Database:
    """Open a store beside its engine or its workers, if it has any."""
    if isinstance(location, Path):
        return open_sqlite_shared(location)
    from physiostream.adapters.store.postgres.database import open_postgres_shared

    return open_postgres_shared(location.url)


def open_with_workers(cluster: ClusterUrl) -> Database:
    """Open a cluster's store to request a change. That needs a running worker, since only workers may make one."""
    from physiostream.adapters.store.postgres.leases import ClusterState

    if not ClusterState.of(database := open_shared(cluster)).workers:
        database.close()
        raise UserError("no worker is running, and only a worker can change a cluster's store")
    return database
