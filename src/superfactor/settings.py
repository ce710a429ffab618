"""The base of every group of settings that a recipe can hold."""

from pydantic import BaseModel, ConfigDict


class Settings(BaseModel):
    """Frozen and hashable. An unknown key is an error, never ignored."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)
