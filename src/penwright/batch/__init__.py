"""Big files: a job that streams, resumes after a crash, and runs in one process or on Ray."""

from penwright.batch.cluster import Ray
from penwright.batch.job import Job, Request, requests_of
from penwright.batch.running import Onlooker, Summary, generate_file, run_job

__all__ = ["Job", "Onlooker", "Ray", "Request", "Summary", "generate_file", "requests_of", "run_job"]
