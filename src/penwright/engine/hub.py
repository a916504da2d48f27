"""One commit of a model on the Hub: which of its files are here, and fetching the others. It needs no torch."""

import contextlib
import errno
import fnmatch
import functools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Self

import huggingface_hub as hub
from huggingface_hub import constants, errors
from huggingface_hub.utils.tqdm import disable_progress_bars

from penwright.errors import ModelError, OptionError

CONFIG_FILE = "config.json"
_CANNOT_WRITE = (errno.EROFS, errno.EACCES, errno.ENOSPC, errno.EDQUOT, errno.ENOTDIR)
# People set a huge timeout to mean none. Past 24 days, it overflows when the Hub's client opens a connection.
constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, 24 * 3600)


def cannot_open(name: str, reason: str) -> ModelError:
    return ModelError(f"Cannot open the model {name!r}: {reason}")


class Repository:
    """A branch or tag stays at the commit that was downloaded first, so that no model is a mix of two."""

    def __init__(self, name: str, revision: str | None) -> None:
        self.name, self._asked = name, revision
        self._folder: Path | None = None
        with contextlib.suppress(errors.HFValidationError):
            if isinstance(config := hub.try_to_load_from_cache(name, CONFIG_FILE, revision=revision), str):
                self._folder = Path(config).parent

    @classmethod
    def named(cls, name: str, revision: str | None = None) -> Self | None:
        """None for what lies on this machine. No name on the Hub has an @, so one starts a revision."""
        plain, _, own = (name, "", "") if Path(name).exists() else name.partition("@")
        if own and revision not in (None, own):
            raise OptionError(f"{name} names its revision, so leave out revision={revision!r} (--revision).")
        if not Path(plain).exists():
            return cls(plain, own or revision)
        if own or revision:
            raise OptionError(
                f"{plain} is on this machine, so it has no revision {own or revision!r}. "
                "Give only models on the Hub one, as in NAME@REVISION."
            )
        return None

    @property
    def folder(self) -> Path:
        if self._folder is None:
            with self.downloading(f"its revision {self._asked!r}" if self._asked else "it"):
                self._folder = Path(hub.hf_hub_download(self.name, CONFIG_FILE, revision=self._asked)).parent
        return self._folder

    @property
    def commit(self) -> str:
        return self.folder.name

    @property
    def revision(self) -> str:
        """The commit, in a form that transformers does not carry over to another repository."""
        return hub.ResolvedRevision(self.commit, self._asked, self.name)

    def has(self, file: str) -> bool | None:
        """Whether the commit has this file, if that is known without asking the Hub."""
        if self._folder is None:
            return None
        if (listed := self._listed()) is not None:
            return file in listed
        found = hub.try_to_load_from_cache(self.name, file, revision=self.commit)
        return None if found is None else isinstance(found, str)

    def fetch(self, *patterns: str) -> Path:
        """The folder, with all of the commit's files that match.

        A copy that another program downloaded may not say which files exist. It is taken as it is without the Hub,
        and in a read-only cache, which could keep neither the answer nor any file.
        """
        folder = self.folder
        if None in map(self.has, patterns) and os.access(folder, os.W_OK) and self._failure is None:
            # This keeps the commit's list of files in the cache.
            with self.downloading("its list of files"), disable_progress_bars():
                hub.snapshot_download(self.name, revision=self.commit, allow_patterns=CONFIG_FILE)
        wanted = {file for pattern in patterns for file in fnmatch.filter(self._listed() or (), pattern)}
        if missing := sorted(file for file in wanted if not (folder / file).exists()):
            with self.downloading(f"its {', '.join(missing[:6])}"):
                for file in missing:
                    hub.hf_hub_download(self.name, file, revision=self.commit)
        return folder

    @contextlib.contextmanager
    def downloading(self, what: str) -> Iterator[None]:
        """Refuses at once if the Hub does. A download would spend half a minute on retries before it gave up."""
        if self._failure is not None:
            raise cannot_open(self.name, self._explain(self._failure, what)) from self._failure
        try:
            yield
        except Exception as error:
            # transformers wraps the system's error in one of its own.
            for cause in (error, error.__cause__):
                if isinstance(cause, OSError) and cause.errno in _CANNOT_WRITE:
                    advice = "Set HF_HUB_CACHE to a folder that can."
                    reason = f"{_lacking(what)}, and cannot be written ({cause.strerror}). {advice}"
                    raise cannot_open(self.name, reason) from error
            if type(error).__module__.startswith(("httpx", "huggingface_hub")):
                raise cannot_open(self.name, self._explain(error, what)) from error
            raise

    def _listed(self) -> list[str] | None:
        try:
            return [file.path for file in hub.get_cached_repo_tree(self.name, revision=self.commit)]
        except errors.CachedRepoTreeNotFoundError:
            return None

    @functools.cached_property
    def _failure(self) -> Exception | None:
        """Of one request with no retries."""
        try:
            hub.get_hf_file_metadata(hub.hf_hub_url(self.name, CONFIG_FILE, revision=self._sought))
        except Exception as error:
            return error
        return None

    @property
    def _sought(self) -> str | None:
        return self.commit if self._folder else self._asked

    @property
    def how_to_update(self) -> str:
        option = f" --revision {self._asked}" if self._asked else ""
        return f"If it has changed on the Hub, run `hf download {self.name} {CONFIG_FILE}{option}`."

    def _explain(self, error: Exception, what: str) -> str:
        match error:
            case errors.GatedRepoError():
                return "it is gated. Accept its terms on the Hub, then log in with `hf auth login`."
            case errors.RevisionNotFoundError() if self._sought == self._asked:
                return f"it has no revision {self._asked!r}. Name one of its branches, tags or commits."
            case errors.RevisionNotFoundError():
                return f"{_lacking(what)}, and the Hub no longer has its commit {self.commit:.7}. {self.how_to_update}"
            case errors.RemoteEntryNotFoundError():
                return "it has no config.json, so it is not a whole transformers model. Merge an adapter into its base."
            case errors.RepositoryNotFoundError() | errors.HFValidationError():
                return "there is no such folder, and no such model on the Hub. If it is private, run `hf auth login`."
            case errors.HfHubHTTPError() if (status := error.response.status_code) in (401, 403):
                return f"the Hub refused your token (status {status}). Check HF_TOKEN, or run `hf auth login --force`."
            case errors.OfflineModeIsEnabled():
                return f"{_lacking(what)}, and HF_HUB_OFFLINE is set. Check the name, or unset that for one run."
        cause = str(error).strip().partition("\n")[0][:80] or type(error).__name__
        return f"{_lacking(what)}, and the Hub failed ({cause}). Check the name and the network."


def _lacking(what: str) -> str:
    return f"the cache in {constants.HF_HUB_CACHE} lacks {what}"
