import json


class Chunks(list):
    @property
    def types(self):
        return [chunk["type"] for chunk in self]

    def all(self, type):
        return [chunk for chunk in self if chunk["type"] == type]

    def one(self, type):
        [chunk] = self.all(type)
        return chunk

    def text(self, type):
        return "".join(chunk["delta"] for chunk in self.all(type))


def read(response):
    """Both protocols send nothing but `data:` lines."""
    assert response.status_code == 200, response.content
    lines = b"".join(response.streaming_content).decode().split("\n\n")
    sent = [line.removeprefix("data: ") for line in lines if line and not line.startswith(":")]
    return Chunks({"type": data} if data == "[DONE]" else json.loads(data) for data in sent)
