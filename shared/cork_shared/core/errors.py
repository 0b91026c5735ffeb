"""Errors that are shown to the user, each as one line with its cause and its fix."""

from cork_shared.core.message import Message


class CorkError(Exception):
    """Bad usage or input that ends the command.

    Its argument is a `Message` if the workbench can show it, and may otherwise be a string.
    """

    exit_status = 2


class ModelError(CorkError):
    """A model that is damaged, or that this version cannot run."""


class RigError(CorkError):
    """The rig is unreachable or rejected a request."""

    exit_status = 3


class RequestRejectedError(RigError):
    """The rig rejected a request with a translatable `message`, and changed nothing."""

    def __init__(self, message: Message) -> None:
        super().__init__(str(message))
        self.message = message


class InputRejectedError(CorkError):
    """One file or piece cannot be graded; the rest of the batch continues."""

    exit_status = 1

    def __init__(self, message: Message, file: "str | None" = None) -> None:
        super().__init__(str(message) if file is None else file + ": " + str(message))
        self.message = message
        self.file = file
