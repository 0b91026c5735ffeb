"""A message for the user, kept as template and values so that it can be stored and translated."""


class Message:
    """One line that gives a cause and, where there is one, its fix.

    The template must be a literal, because the translation catalogues are extracted from it.
    A message that a log or another file can store has a literal `id`, which never changes. A stored
    message is then shown in its present wording; see `stored_messages.json`.
    """

    def __init__(self, template: str, *, id: "str | None" = None, **values: "str | int") -> None:
        self.template = template
        self.id = id
        self.values = values

    def __str__(self) -> str:
        return self.template.format(**self.values)

    def __repr__(self) -> str:
        return "Message(" + repr(str(self)) + ")"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Message) and str(self) == str(other)

    def __hash__(self) -> int:
        return hash(str(self))
