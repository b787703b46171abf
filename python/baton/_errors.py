class BatonError(Exception):
    """Whatever a command does ends in a result, and never in one of these."""


class InvalidRequest(BatonError, ValueError):
    """Nothing was done."""


class Unauthenticated(BatonError):
    """The key is missing or wrong."""


class Unavailable(BatonError):
    """The service or the run's coordinator could not be reached, and may or may not have acted."""


class OutOfCapacity(BatonError):
    """The service has no room now, and has created nothing."""


class ServiceFailure(BatonError):
    """The service failed at its own work. The sandbox may be gone."""


class SandboxFault(BatonError):
    """The sandbox's own processes killed or starved what served the call, or left no process id for it."""


class SandboxNotFound(BatonError):
    """It never existed, has expired or was destroyed."""


class ProcessNotFound(BatonError):
    """It never existed, or has ended."""


class FileError(BatonError, OSError):
    """The sandbox's file system refused, as for want of permission or space."""


class FileNotFound(FileError, FileNotFoundError):
    pass


class FileExists(FileError, FileExistsError):
    pass


class RunFailed(BatonError):
    """The job, or a command about it, failed. `Run.resume` goes on once the cause is mended."""


class LeaseLost(BatonError):
    """This process is no longer the run's trainer, and its model may hold steps that the run does not. Exit."""


class Preempted(SystemExit):
    """The trainer has had a notice, and has saved what it could. Uncaught, it ends the process with status 75."""

    def __init__(self) -> None:
        super().__init__(75)


def from_status(method: str, code: str, message: str) -> BatonError:
    """`code` is the name of a gRPC status. proto/sandbox_session.proto says what each means."""
    kinds: dict[str, type[BatonError]] = {
        "INVALID_ARGUMENT": InvalidRequest,
        "FAILED_PRECONDITION": InvalidRequest,
        "UNAUTHENTICATED": Unauthenticated,
        "UNAVAILABLE": Unavailable,
        "CANCELLED": Unavailable,
        "RESOURCE_EXHAUSTED": OutOfCapacity,
        "ABORTED": SandboxFault,
        "DEADLINE_EXCEEDED": SandboxFault,
        "NOT_FOUND": ProcessNotFound if message.startswith("no process") else SandboxNotFound,
    }
    if method.startswith("SandboxProcesses/"):
        kinds["RESOURCE_EXHAUSTED"] = SandboxFault
    if method.startswith("SandboxFiles/"):
        kinds |= {"ALREADY_EXISTS": FileExists, "PERMISSION_DENIED": FileError, "RESOURCE_EXHAUSTED": FileError}
        if message.startswith("no file"):
            kinds["NOT_FOUND"] = FileNotFound
    return kinds.get(code, ServiceFailure)(message)
