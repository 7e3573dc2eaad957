"""The requests and answers of `bns serve`, as its OpenAPI description gives them."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from bns.server.uploads import MAX_IMAGES


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid")  # A mistyped option must not pass for its default.

    task: str | None = Field(None, description="A name, all or auto. Not needed for the only task.")
    top: int | None = Field(None, ge=1, description="Also list this many likeliest classes.")
    min_probability: float = Field(0, ge=0, le=1, description="Give no label below this.")
    unknown: bool = Field(False, description="Give no label to an image unlike the task's own.")
    fast: bool | None = Field(None, description="Reduced precision. By default, as started.")


class Guess(BaseModel):
    label: str
    probability: float


class Prediction(BaseModel):
    path: str = Field(description="The file's name in the form, or 'image'.")
    label: str | None = Field(description="Several are joined by '; '. Null if it is withheld.")
    probability: float | None
    error: str | None = Field(description="Why the image could not be read.")
    familiarity: float | None = Field(description="Under 0.05, it is unlike the task's images.")
    top: list[Guess] = []
    probabilities: dict[str, float] = Field({}, description="Of a multi-label task's classes.")


class RoutedPrediction(Prediction):
    task: str | None
    alike: list[str] = Field(description="Tasks that cannot be told from the one picked.")


class OneTask(BaseModel):
    task: str
    version: int
    predictions: list[Prediction]


class AllTasks(BaseModel):
    tasks: list[OneTask]


class PickedTasks(BaseModel):
    versions: dict[str, int]
    predictions: list[RoutedPrediction]


class Task(BaseModel):
    name: str
    version: int
    classes: list[str]


class Tasks(BaseModel):
    tasks: list[Task]


class Health(BaseModel):
    status: str


class Refusal(BaseModel):
    detail: str = Field(description="The cause and the remedy.")


REFUSALS: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": Refusal, "description": "The request cannot be answered as it is."},
    503: {"model": Refusal, "description": "The queue or the device is full. Try again."},
}
_IMAGE = {"type": "string", "format": "binary"}
_FORM = {
    "type": "object",
    "required": ["images"],
    "properties": {
        "images": {"type": "array", "items": _IMAGE, "minItems": 1, "maxItems": MAX_IMAGES}
    },
}
IMAGES = {
    "requestBody": {
        "required": True,
        "description": "One image, or several as the files of a form, under any field names.",
        "content": {
            "application/octet-stream": {"schema": _IMAGE},
            "multipart/form-data": {"schema": _FORM},
        },
    }
}
