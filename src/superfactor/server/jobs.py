"""The queue of long work. One thread runs the jobs in order, and a restart resumes them."""

import os
import threading
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

from superfactor.cancellation import cancel_on
from superfactor.diagnostics import collect_warnings
from superfactor.errors import CancelledError, NotFoundError, SuperfactorError
from superfactor.io.audio import probe_recording, to_recording
from superfactor.io.transcripts import list_transcripts, read_transcript
from superfactor.networks.registry import NEURAL
from superfactor.parallel import use_executor
from superfactor.progress import progress_callback
from superfactor.server.job_store import Job, JobStore, StoredJob
from superfactor.server.logs import log, log_exception
from superfactor.server.neural_model import download_neural_model
from superfactor.server.responses import create_queue_error, describe_error
from superfactor.server.settings import Settings
from superfactor.server.stored_uploads import StoredUploads
from superfactor.tasks.archive import Archive
from superfactor.tasks.archive.indexing import HASHING_LABEL

#: Older finished jobs are deleted.
MAX_FINISHED_JOBS = 200
#: Seconds to wait at shutdown for the running job, which a download can exceed.
STOP_TIMEOUT = 5


class JobQueue:
    """The jobs of `archive`. A running job is stored as queued, so that a restart repeats it."""

    def __init__(self, archive: Archive, settings: Settings) -> None:
        self._archive, self._settings, self._uploads = archive, settings, StoredUploads(archive)
        self._store = JobStore(self._uploads.directory / "jobs.db")
        self._jobs = {stored.job.id: stored for stored in self._store.read_jobs()}
        #: Guards `_jobs`. Its values are immutable, so readers need only a copy.
        self._condition = threading.Condition()
        self._cancellation, self._shutdown = threading.Event(), threading.Event()
        self._worker = threading.Thread(target=self._run_jobs, name="jobs", daemon=True)
        for stored in [*self._jobs.values()]:
            if not stored.is_acknowledged or stored.job.status in ("failed", "cancelled"):
                self._discard_upload(stored)

    def start_worker(self) -> None:
        self._worker.start()

    def stop_worker(self) -> None:
        with self._condition:
            self._shutdown.set()
            self._condition.notify()
        self._worker.join(STOP_TIMEOUT)
        self._store.close()

    def list_jobs(self) -> list[Job]:
        """Return the jobs, the latest first."""
        return [item.job for item in reversed(self._jobs.copy().values()) if item.is_acknowledged]

    def count_unfinished_jobs(self) -> int:
        return sum(not stored.job.is_finished for stored in self._jobs.copy().values())

    def get_job(self, job_id: str) -> Job:
        if not ((stored := self._jobs.get(job_id)) and stored.is_acknowledged):
            raise NotFoundError(
                f"There is no such job. Only the latest {MAX_FINISHED_JOBS} finished ones are kept."
            )
        return stored.job

    def check_capacity(self) -> None:
        if (count := self.count_unfinished_jobs()) >= self._settings.limits.max_jobs:
            raise create_queue_error(f"{count} unfinished jobs")

    def submit_upload(self, name: str, files: Mapping[str, BinaryIO]) -> Job:
        """Store the recording `name` and its transcript, which are `files`, and queue them."""
        stored = StoredJob(job := Job(kind="index", name=name), is_acknowledged=False)
        with self._condition:
            self.check_capacity()
            self._save_job(stored)  # First, so that the next start can delete a partial upload.
        try:
            self._uploads.write_files(job.id, files)
            probe_recording(to_recording(path := self._uploads.get_path(job.id, name)))
            for transcript_path in list_transcripts(path):
                read_transcript(transcript_path)
            self._save_job(StoredJob(job))
        except BaseException as error:
            self._discard_upload(stored)
            if isinstance(error, SuperfactorError):
                raise type(error)(self._uploads.shorten_paths(job.id, str(error))) from error
            raise
        return job

    def submit_directory(self, directory: Path) -> Job:
        job = Job(kind="index", name=os.fspath(directory))
        return self._submit_once(StoredJob(job, os.fspath(directory.absolute())))

    def submit_download(self) -> Job:
        return self._submit_once(StoredJob(Job(kind="download", name=NEURAL)))

    def cancel_job(self, job_id: str) -> Job:
        """Cancel a job unless it has finished, and return it."""
        with self._condition:
            if (job := self.get_job(job_id)).is_finished:
                return job
            stored = self._jobs[job_id]
            self._save_job(replace(stored, job=replace(job, status="cancelled", progress=None)))
            if job.status == "running":
                self._cancellation.set()
            else:
                self._discard_upload(stored)
            return self.get_job(job_id)

    def remove_recording(self, recording_id: int) -> None:
        """Erase a recording from the archive, with its uploads and the jobs that name it."""
        names = [path.name for path in self._archive.list_files(recording_id)]
        for job in self.list_jobs():
            warnings = job.result["warnings"] if job.result else []
            if any(name in warning for name in names for warning in warnings):
                self._delete_job(job.id)
        # The files go first: after a kill, the recording is still listed and can be removed again.
        for job_id in self._uploads.list_job_ids(recording_id):
            self._uploads.delete_files(job_id)
            self._delete_job(job_id)
        self._archive.remove_recording(recording_id)

    def _submit_once(self, new: StoredJob) -> Job:
        """Queue `new` and return its job, or return the same work if that is still waiting."""
        with self._condition:
            for stored in self._jobs.values():
                is_same = (stored.job.kind, stored.directory) == (new.job.kind, new.directory)
                if is_same and stored.job.status == "queued":
                    return stored.job
            self.check_capacity()
            self._save_job(new)
        return new.job

    def _save_job(self, stored: StoredJob) -> None:
        with self._condition:
            self._store.write_job(stored)
            self._jobs[stored.job.id] = stored
            self._condition.notify()

    def _delete_job(self, job_id: str) -> None:
        with self._condition:
            if self._jobs.pop(job_id, None):
                self._store.delete_job(job_id)

    def _discard_upload(self, stored: StoredJob) -> None:
        """Delete the job's upload unless it is in the archive, and an unacknowledged job."""
        if stored.is_upload and not self._uploads.find_recording(stored.job.id, stored.job.name):
            self._uploads.delete_files(stored.job.id)
        if not stored.is_acknowledged:
            self._delete_job(stored.job.id)

    def _update_job(self, job_id: str, expected_status: str, **changes: Any) -> None:
        """Change a job in memory only, if it has `expected_status`."""
        with self._condition:
            if (stored := self._jobs.get(job_id)) and stored.job.status == expected_status:
                self._jobs[job_id] = replace(stored, job=replace(stored.job, **changes))

    def _run_jobs(self) -> None:
        while stored := self._claim_next_job():
            try:
                self._finish_job(stored, self._run_job(stored))
            except Exception as error:  # The table is unwritable. The next start repeats the job.
                log_exception(error)
                details = describe_error(error)[1]
                self._update_job(stored.job.id, "running", status="failed", error=details)

    def _claim_next_job(self) -> StoredJob | None:
        """Wait for a queued job and return it, or return None at shutdown."""
        with self._condition:
            while not self._shutdown.is_set():
                for job_id, stored in self._jobs.items():
                    if stored.is_acknowledged and stored.job.status == "queued":
                        self._cancellation.clear()
                        self._update_job(job_id, "queued", status="running")
                        return stored
                self._condition.wait()
        return None

    def _run_job(self, stored: StoredJob) -> Job:
        """Return the job of `stored` with its outcome. It is still queued after a shutdown."""
        job = stored.job

        def report_progress(label: str, done: int, total: int) -> None:
            if total and label != HASHING_LABEL:
                self._update_job(job.id, "running", progress=done / total)

        try:
            with (
                cancel_on(self._cancellation),
                cancel_on(self._shutdown),
                progress_callback.set(report_progress),
                use_executor(self._settings.jobs),
                collect_warnings() as warnings,
            ):
                result = self._execute_job(stored)
        except CancelledError:
            return replace(job, status="cancelled") if self._cancellation.is_set() else job
        except Exception as error:
            if not isinstance(error, SuperfactorError):
                log_exception(error)
            details = describe_error(error)[1]
            message = self._uploads.shorten_paths(job.id, details.message)
            return replace(job, status="failed", error=replace(details, message=message))
        result["warnings"] = [self._uploads.shorten_paths(job.id, text) for text in warnings]
        return replace(job, status="succeeded", progress=1, result=result)

    def _execute_job(self, stored: StoredJob) -> dict[str, Any]:
        if stored.is_upload:
            path = self._uploads.get_path(stored.job.id, stored.job.name)
            return {"recording_id": self._archive.add_file(path).id}
        if stored.directory:
            result = vars(self._archive.index(stored.directory, follow_links=False))
            return {
                f"{kind}_count": len(files)
                for kind, files in result.items()
                if kind not in ("model", "warnings")
            }
        return {"model": download_neural_model(self._archive, self._settings)}

    def _finish_job(self, stored: StoredJob, job: Job) -> None:
        if stored.is_upload and job.status in ("failed", "cancelled"):
            self._discard_upload(stored)  # First, since it may free the space for the table.
            # The recording may have been committed just before the cancellation.
            if recording := self._uploads.find_recording(job.id, job.name):
                result = {"recording_id": recording.id, "warnings": []}
                job = replace(job, status="succeeded", progress=1, error=None, result=result)
        with self._condition:
            if job.is_finished and job.id in self._jobs:
                self._save_job(replace(stored, job=job))
            finished = [item for item in self.list_jobs() if item.is_finished]
            for expired in finished[MAX_FINISHED_JOBS:]:
                self._delete_job(expired.id)
        log.info("Job %s (%s): %s", job.id, job.kind, job.error.code if job.error else job.status)
