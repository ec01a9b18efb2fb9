"""`Ledger`, the entry point of the API. Its methods are in `ledger.api.methods`, by subject."""

from collections.abc import Callable
from typing import Self

from ledger.api.methods.audit_methods import AuditMethods
from ledger.api.methods.correction_methods import CorrectionMethods
from ledger.api.methods.evaluation_methods import EvaluationMethods
from ledger.api.methods.inventory_methods import InventoryMethods
from ledger.api.methods.maintenance_methods import MaintenanceMethods
from ledger.api.methods.oversight_methods import OversightMethods
from ledger.api.methods.role_methods import RoleMethods
from ledger.api.methods.run_methods import RunMethods
from ledger.api.methods.scoring_methods import ScoringMethods
from ledger.api.methods.training_methods import TrainingMethods
from ledger.options import Address, FilePath, Name
lazy from ledger.actions.session import Session
lazy from ledger.core.arguments import validate_bool, validate_callback
lazy from ledger.web.server import serve_ledger


class Ledger(
    TrainingMethods,
    RunMethods,
    EvaluationMethods,
    ScoringMethods,
    InventoryMethods,
    OversightMethods,
    CorrectionMethods,
    RoleMethods,
    AuditMethods,
    MaintenanceMethods,
):
    """A ledger, used under one actor's name. Nothing is opened before the first call, and the first write creates it.

    Besides the errors that it lists, every method raises InputError for an invalid argument, StorageError if the
    ledger cannot be read or written, and EvidenceError if an entry that it reads fails verification.

    Args:
        db: The ledger's file or postgresql:// URL. Default: TRAINLEDGER_DB, or ledger.db.
        actor: The name recorded on every entry. Default: TRAINLEDGER_ACTOR, or the OS user.
        home: The directory of keys and cached checkpoints. Default: TRAINLEDGER_HOME, or the user data directory.
    """

    def __init__(self, db: Address | None = None, *, actor: Name | None = None, home: FilePath | None = None) -> None:
        self._session = Session(db, actor, home)

    @property
    def actor(self) -> str:
        """The name recorded on every entry."""
        return self._session.author.actor

    def close(self) -> None:
        """Close the database connections. A later call opens new ones."""
        self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Ledger({self._session.store.database.name!r}, actor={self.actor!r})"

    def ui(
        self,
        *,
        port: int = 0,
        read_only: bool = False,
        no_browser: bool = False,
        on_ready: Callable[[str], object] | None = None,
    ) -> None:
        """Serve the web interface on this machine, until Ctrl-C.

        Args:
            port: The port on 127.0.0.1. Default: a free one.
            read_only: Offer no action.
            no_browser: Only print the URL.
            on_ready: Receives the first URL, which has a single-use token. Default: print it.
        """
        serve_ledger(
            self,
            self._session,
            port,
            validate_callback(on_ready, "on_ready") or (lambda url: print(url, flush=True)),
            read_only=validate_bool(read_only, "read_only"),
            browser=not validate_bool(no_browser, "no_browser"),
        )
