"""A search meets the same stage in the same shape again and again, in one group and in the next."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])


def remembered(function: Function) -> Function:
    """Keeps the results in the `memo` of the first argument, so that they go when it does."""

    @wraps(function)
    def recalling(owner: Any, *args: Any) -> Any:
        key = function, args
        found = owner.memo.get(key)
        if found is None:
            found = owner.memo[key] = function(owner, *args)
        return found

    return cast(Function, recalling)
