"""The ranges that options keep to."""

from typing import Annotated

from pydantic import Field

LARGEST_COUNT = 2**31 - 1

Count = Annotated[int, Field(ge=1, le=LARGEST_COUNT)]
Whole = Annotated[int, Field(ge=0, le=LARGEST_COUNT)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Probability = Annotated[float, Field(ge=0, le=1)]
Name = Annotated[str, Field(min_length=1)]

# A number, or a name that `model.dims` or the data binds.
Size = Count | Name
