"""The bodies of voids and attachments. Each is run-scoped or ledger-scoped, depending on what it refers to."""

from ledger.schema.body import Body

ATTACHMENT_ROLE = "attachment"


class EntryVoided(Body, frozen=True, kw_only=True, tag="voided"):
    """The withdrawal of the entry numbered `target`, whose kind and actor are copied here.

    A void has the `run` of its target, so the links that prove a run's entries complete cover their voids too.
    """

    target: int
    target_kind: str
    target_actor: str
    reason: str


class FileAttached(Body, frozen=True, kw_only=True, tag="attached"):
    """A file of a run, or of `model` if the entry is ledger-scoped. Blob role: attachment, the file's bytes.

    `attachment` numbers the ledger's attachments from 1.
    """

    attachment: int
    file_name: str
    title: str | None = None
    model: str | None = None
