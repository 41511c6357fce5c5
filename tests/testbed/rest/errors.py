from testbed.web import Response


class RestError(Exception):
    """The specification's ErrorModel."""

    def __init__(self, code: int, kind: str, message: object) -> None:
        error = {"message": str(message), "type": f"{kind}Exception", "code": code}
        self.response = Response.of_json({"error": error}, code)
