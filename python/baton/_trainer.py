"""A training loop of the user's own as a job's trainer. docs/external-trainers.md is its manual."""

from __future__ import annotations

import contextlib
import logging
import os
import shutil
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import SupportsFloat, TypeVar

from ._batch import Batch
from ._errors import BatonError, InvalidRequest, LeaseLost, Preempted, Unavailable
from ._lease import Lease
from ._ranks import Ranks, find_ranks
from ._run_folder import coordinator_address, is_running
from ._trainer_role import TrainerRole, TrainerSettings

T = TypeVar("T")
FolderCallback = Callable[[Path], object]

_POLL_SECONDS = 0.2  # How long a waiting trainer may take to act on a notice.
_log = logging.getLogger("baton")


@dataclass(frozen=True)
class _Callbacks:
    save_weights: FolderCallback
    save_state: FolderCallback
    load: FolderCallback


class Trainer:
    """Joins a run whose job has `trainer.external`, in place of the trainer before, and holds its lease until closed.

    `run` defaults to $BATON_RUN, which `trainer.command` is given. It waits up to `patience` seconds for the run to
    start. With several ranks, all make the same calls; torch.distributed's are found if it has been initialised.
    """

    def __init__(
        self, run: str | os.PathLike[str] | None = None, *, ranks: Ranks | None = None, patience: float = 600
    ) -> None:
        if run is None and not (run := os.environ.get("BATON_RUN")):
            raise InvalidRequest("name the run's folder, or set $BATON_RUN, as a job does for its trainer.command")
        self.run = Path(run).absolute()
        self._ranks = ranks or find_ranks()
        self._patience = patience
        self._role: TrainerRole | None = None  # On rank 0.
        self._has_notice = False
        self._has_begun = False
        self._is_untouched = True  # No checkpoint or batch has entered the user's model.
        self._uncommitted: Batch | None = None
        self._unsaved_update: int | None = None  # Set while the model holds exactly so many, and no checkpoint does.
        self._commit_failure: Unavailable | None = None
        self.settings: TrainerSettings = self._join(is_first=True)

    def __enter__(self) -> Trainer:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Gives up the lease. Steps since the last checkpoint are redone by the next trainer."""
        if self._role is not None:
            self._role.lease.leave()
            self._role = None

    def batches(
        self, *, save_weights: FolderCallback, save_state: FolderCallback, load: FolderCallback
    ) -> Iterator[Batch]:
        """Yields each batch that the weights do not hold yet. Make one optimiser step with it, and call `commit`.

        Between batches it calls, on every rank and with a folder:
          save_weights  to write the model, or its adapters, as safetensors in Hugging Face's layout;
          save_state    after that, for a checkpoint, to add the optimiser and whatever else `load` needs;
          load          to replace the model and the optimiser with a checkpoint's. It is not called if there is none.

        After a preemption notice it writes a checkpoint and raises Preempted.
        """
        if self._has_begun:
            raise InvalidRequest("a Trainer gives its batches once; to start again, make a new model and a new Trainer")
        self._has_begun = True
        return self._outlast_coordinators(_Callbacks(save_weights, save_state, load))

    def commit(self, metrics: Mapping[str, SupportsFloat] | None = None, /, **more: SupportsFloat) -> None:
        """Says that the latest batch has entered the weights. Rank 0's metrics join the step's line."""
        if self._uncommitted is None:
            raise InvalidRequest("there is no batch to commit: commit each one once")
        update = self._uncommitted.update
        values = {name: float(value) for name, value in {**(metrics or {}), **more}.items()}
        try:
            self._lead(lambda role: role.commit(update, values))
            self._unsaved_update = update
        except Unavailable as error:
            self._commit_failure = error  # Whether or not it counted, going back to a checkpoint puts that right.
        self._uncommitted = None

    def _outlast_coordinators(self, callbacks: _Callbacks) -> Iterator[Batch]:
        try:
            with self._sigterm_as_notice():
                while True:
                    try:
                        yield from self._train(callbacks)
                        return
                    except Unavailable as error:
                        self._unsaved_update = self._commit_failure = None
                        self._leave_if_noticed(callbacks)
                        _log.warning("baton: %s; joining the next one", error)
                    self._join(is_first=False)
        finally:
            self.close()

    def _train(self, callbacks: _Callbacks) -> Iterator[Batch]:
        self._leave_if_noticed(callbacks)
        start = self._lead(TrainerRole.rewind)
        if start.checkpoint is not None:
            self._is_untouched = False
            callbacks.load(start.checkpoint)
        elif not self._is_untouched:
            raise LeaseLost("the run has no checkpoint to go back to, so the trainer must start again with a new model")
        if start.publish:
            self._save(start.updates, TrainerRole.begin_weights, [callbacks.save_weights], TrainerRole.publish)
        while True:
            self._leave_if_noticed(callbacks)
            if (assignment := self._lead(lambda role: role.poll(_POLL_SECONDS))) is None:
                continue
            if (batch := assignment.batch) is None:
                return
            self._uncommitted, self._unsaved_update, self._is_untouched = batch, None, False
            yield batch
            if self._uncommitted is not None:
                raise InvalidRequest(f"update {batch.update} was not committed: call commit() after each batch")
            if self._commit_failure is not None:
                raise self._commit_failure
            self._leave_if_noticed(callbacks)
            if assignment.publish:
                self._save(batch.update, TrainerRole.begin_weights, [callbacks.save_weights], TrainerRole.publish)
            if assignment.checkpoint:
                self._checkpoint(callbacks)

    def _leave_if_noticed(self, callbacks: _Callbacks) -> None:
        if not self._ranks.any(self._has_notice):
            return
        if self.settings.grace_seconds > 0:
            with contextlib.suppress(Unavailable, LeaseLost):  # This checkpoint only saves time.
                self._checkpoint(callbacks)
        raise Preempted

    def _checkpoint(self, callbacks: _Callbacks) -> None:
        updates, self._unsaved_update = self._unsaved_update, None
        if updates is not None:
            writers = [callbacks.save_weights, callbacks.save_state]
            self._save(updates, TrainerRole.begin_checkpoint, writers, TrainerRole.report_checkpoint)

    def _save(
        self,
        updates: int,
        begin: Callable[[TrainerRole, int], Path],
        writers: list[FolderCallback],
        finish: Callable[[TrainerRole, int, Path], None],
    ) -> None:
        unfinished = self._lead(lambda role: begin(role, updates))
        try:
            for write in writers:
                write(unfinished)
            self._ranks.any(False)  # Every rank has written its part.
            self._lead(lambda role: finish(role, updates, unfinished))
        except Exception:
            if self._role is not None:  # A successor may have deleted the folder.
                self._role.lease.raise_if_dismissed()
            raise
        finally:
            if self._ranks.rank == 0:
                shutil.rmtree(unfinished, ignore_errors=True)

    def _join(self, is_first: bool) -> TrainerSettings:
        self.close()
        deadline = time.monotonic() + self._patience
        announce_at = time.monotonic() + 5

        def attempt() -> TrainerSettings | None:
            nonlocal announce_at
            if is_running(self.run):
                address = coordinator_address(self.run)
                if address and (lease := Lease.take(address, self._take_notice)):
                    self._role = TrainerRole(lease)
                    return self._role.settings
            elif not is_first:
                raise Unavailable(f"{self.run} is no longer running; start the trainer again after `baton resume`")
            if time.monotonic() >= deadline:
                raise Unavailable(f"{self.run} has not been running within {self._patience} s")
            if time.monotonic() >= announce_at:
                announce_at = deadline
                _log.warning("baton: waiting for %s to be running", self.run)
            time.sleep(_POLL_SECONDS)
            return None

        while (settings := self._share(attempt)) is None:
            if self._ranks.any(self._has_notice):
                raise Preempted
        return settings

    def _lead(self, action: Callable[[TrainerRole], T]) -> T:
        def act() -> T:
            if self._role is None:
                raise InvalidRequest("the Trainer is closed")
            return action(self._role)

        return self._share(act)

    def _share(self, action: Callable[[], T]) -> T:
        """Runs `action` on rank 0, and gives its result or its error to every rank."""
        result, failure = None, None
        if self._ranks.rank == 0:
            try:
                result = action()
            except (BatonError, OSError) as error:
                failure = error
        shared: tuple[T, Exception | None] = self._ranks.broadcast((result, failure))
        if shared[1] is not None:
            raise shared[1]
        return shared[0]

    def _take_notice(self, *_: object) -> None:
        self._has_notice = True

    @contextlib.contextmanager
    def _sigterm_as_notice(self) -> Iterator[None]:
        """Only the main thread can handle signals. Elsewhere a notice still comes with the lease's heartbeat."""
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        before = signal.signal(signal.SIGTERM, self._take_notice)
        try:
            yield
        finally:
            signal.signal(signal.SIGTERM, signal.SIG_DFL if before is None else before)
