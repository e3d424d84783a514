"""Finds a model's files in the Hugging Face hub's local cache, and downloads those that it lacks."""

import contextlib
import uuid
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

import huggingface_hub  # it imports its own parts only when they are used
import msgspec

from riparian.schemas.errors import RiparianError

# The first download takes these together, so that any task can start offline afterwards. No answer depends on this
# list: a file that it misses is downloaded when it is read.
_FIRST_FILES = ["*config.json", "tokenizer.json", "special_tokens_map.json", "chat_template.*", "*.index.json"]

# The hub's client waits for ever for a listing, unless it is told otherwise. A download may have a long time-out, for a
# mirror that first fetches the file itself, but a listing never needs more than this.
_LONGEST_LISTING_SECONDS = 30

# The cache's folders that may hold a commit's listing. Newer hub clients write the first, and Riparian the second.
_CLIENT_LISTINGS = "trees"
_OWN_LISTINGS = "riparian-trees"


class _Listing(msgspec.Struct):
    """All the files of a commit. Only the keys of `files` are used."""

    files: dict[str, object]


class HubSnapshot:
    """The files of one commit of a model on the hub.

    A file is absent only if the hub has said so. That it isn't on disk proves nothing, since a download may have been
    interrupted.
    """

    def __init__(self, name: str, revision: str | None) -> None:
        self._name = name
        self._revision = revision or "main"
        self._cached_commit: str | None = None
        self._is_new = False
        self.folder = self._find_folder()
        self._cached_commit = self.folder.name
        self._listing = self._read_listing()
        if self._is_new:
            with self._explaining_errors("config.json"):
                files = self._renew_listing()
                self._download([file for file in files if any(fnmatchcase(file, first) for first in _FIRST_FILES)])

    def fetch(self, files: Sequence[str]) -> None:
        """Makes sure that each of the files is in `folder`, unless the commit has no such file."""
        wanted = [file for file in files if not (self.folder / file).is_file() and not self._is_known_absent(file)]
        if not wanted:
            return
        with self._explaining_errors(wanted[0]):
            listing = self._renew_listing()
            wanted = [file for file in wanted if file in listing]
            self._download(wanted)
        for file in wanted:
            # A client that loses its connection may return the incomplete folder without an error.
            if not (self.folder / file).is_file():
                raise RiparianError(f"model {self._name}: the download of {file} didn't finish. Start again.")

    def _find_folder(self) -> Path:
        """Returns the commit's folder. A cached commit is preferred, so that a restart can't load other weights."""
        with self._explaining_errors("config.json"):
            config = huggingface_hub.try_to_load_from_cache(self._name, "config.json", revision=self._revision)
            if isinstance(config, str):
                return Path(config).parent
            if "config.json" in self._list_files(self._revision):
                self._is_new = True
                # The downloaded file tells the commit. A mirror's index may name a commit that the mirror lacks.
                return self._download_file("config.json", self._revision).parent
        raise RiparianError(f"model {self._name}: it has no config.json, so it is no checkpoint of transformers")

    def _list_files(self, revision: str) -> set[str]:
        """Asks the hub for a revision's files. No other listing call of the client takes a time-out."""
        # This import is deferred, so that the program starts faster.
        from huggingface_hub import constants

        seconds = min(constants.HF_HUB_ETAG_TIMEOUT, _LONGEST_LISTING_SECONDS)
        model = huggingface_hub.model_info(self._name, revision=revision, timeout=seconds)
        return {file.rfilename for file in model.siblings or ()}

    def _renew_listing(self) -> set[str]:
        self._listing = self._list_files(self.folder.name)
        self._write_listing(self._listing)
        return self._listing

    def _download(self, files: Sequence[str]) -> None:
        # `snapshot_download` won't do. It lists the files without a time-out, and its threads hold up an exit.
        for file in sorted(files):
            if not (self.folder / file).is_file():
                self._download_file(file, self.folder.name)

    def _download_file(self, file: str, revision: str) -> Path:
        # This import is deferred, so that the program starts faster.
        from huggingface_hub import constants

        # If the hub is silent, this call fails after one time-out, while the download would retry for minutes.
        url = huggingface_hub.hf_hub_url(self._name, file, revision=revision)
        huggingface_hub.get_hf_file_metadata(url, timeout=constants.HF_HUB_ETAG_TIMEOUT)
        return Path(huggingface_hub.hf_hub_download(self._name, file, revision=revision))

    def _is_known_absent(self, file: str) -> bool:
        if self._listing is not None:
            return file not in self._listing
        # The client leaves this mark when the hub denies having a file that a program has asked for.
        return (self.folder.parents[1] / ".no_exist" / self.folder.name / file).is_file()

    def _listing_path(self, listings: str) -> Path:
        return self.folder.parents[1] / listings / f"{self.folder.name}.json"

    def _read_listing(self) -> set[str] | None:
        """Returns the names of the commit's files, or None if the cache has no readable listing."""
        for listings in (_CLIENT_LISTINGS, _OWN_LISTINGS):
            with contextlib.suppress(OSError, ValueError):
                return set(msgspec.json.decode(self._listing_path(listings).read_bytes(), type=_Listing).files)
        return None

    def _write_listing(self, files: set[str]) -> None:
        """Saves the listing for the next start. With a read-only cache, the next start asks the hub again."""
        path = self._listing_path(_OWN_LISTINGS)
        draft = path.with_suffix(f".{uuid.uuid4().hex}")
        with contextlib.suppress(OSError):
            path.parent.mkdir(exist_ok=True)
            draft.write_bytes(msgspec.json.encode(_Listing(dict.fromkeys(sorted(files)))))
            draft.replace(path)

    @contextlib.contextmanager
    def _explaining_errors(self, file: str) -> Iterator[None]:
        """Turns any failure to get the file into a RiparianError that names the cause."""
        try:
            yield
        except Exception as error:  # the hub's client raises its own errors, its HTTP library's, and the system's
            raise RiparianError(f"model {self._name}: {self._explain(error, file)}") from None

    def _explain(self, error: BaseException, file: str) -> str:
        """Returns one line that says why the hub didn't deliver the file, and what to do."""
        # This import is deferred, so that the program starts faster.
        from huggingface_hub import constants, errors

        if isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__ is not None:
            error = error.__cause__
        status = error.response.status_code if isinstance(error, errors.HfHubHTTPError) else None

        if isinstance(error, errors.GatedRepoError):
            return (
                f"it is gated. Ask for access at {constants.ENDPOINT}/{self._name}, and set HF_TOKEN to a token of "
                "the account that has it."
            )
        if isinstance(error, errors.RevisionNotFoundError):
            if self._cached_commit in (None, self._revision):
                return f'the Hugging Face hub has no revision "{self._revision}" of it. Check model.revision.'
            return (
                f"{file} isn't cached, and the Hugging Face hub no longer has the cached commit. Delete "
                f"{self.folder.parents[1]} to download the model afresh."
            )
        if isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError) or status == 404:
            return (
                "it is no folder, and the Hugging Face hub shows no model of that name. Check its spelling. If it is "
                "private, set HF_TOKEN to a token that may read it."
            )
        if status in (401, 403):
            return (
                f"the Hugging Face hub refused access (HTTP {status}). If its name is right, set HF_TOKEN to a valid "
                "token that may read it."
            )
        if isinstance(error, errors.OfflineModeIsEnabled):
            return self._explain_offline(file, "HF_HUB_OFFLINE is set", "Start once without it")
        if isinstance(error, OSError) and error.strerror:
            return (
                f"{file} can't be saved in the cache at {constants.HF_HUB_CACHE} ({error.strerror}). Make it writable "
                "and give it room, or set HF_HUB_CACHE to another folder."
            )
        if status:
            cause = f"HTTP {status}"
        else:
            first_line, _, _ = str(error).strip().partition("\n")
            cause = first_line[:200] or type(error).__name__
        reason = f"the Hugging Face hub can't be reached ({cause})"
        return self._explain_offline(file, reason, "Start once when it can")

    def _explain_offline(self, file: str, reason: str, remedy: str) -> str:
        if self._cached_commit is None:
            return f"it is no folder, it isn't cached, and {reason}. {remedy}, or set model.path to the model's folder."
        if self._listing is not None:
            return f"its download is incomplete: {file} isn't cached, and {reason}. {remedy}."
        return (
            f"the cache doesn't show whether the model has a {file}, and {reason}. {remedy}, with a writable cache. "
            f"Or, if you know that the download was complete, set model.path to {self.folder}"
        )
