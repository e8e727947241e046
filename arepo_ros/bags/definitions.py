"""Message definitions, to embed in a bag and to decode one with."""

from typing import Any

from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from arepo_core.storage.user_files import shipped


def typestore(embedded: dict[str, str] | None = None) -> Typestore:
    """ROS's messages and ours. Where a bag has `embedded` its own version of ours, that counts."""
    ours = {f"arepo/msg/{path.stem}": path.read_text() for path in shipped("msg").glob("*.msg")}
    types: dict[str, Any] = {}
    for name, text in [*ours.items(), *(embedded or {}).items()]:
        types |= get_types_from_msg(text, name)
    store = get_typestore(Stores.ROS2_KILTED)
    store.register({name: fields for name, fields in types.items() if name.startswith("arepo/")})
    return store
