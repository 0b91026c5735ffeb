"""Many corks in two frames: a tray is photographed, turned over and photographed again."""

from cork_shared.scene import Cork, Tray
from cork_shared.trays.crop import crop_cork
from cork_shared.trays.tray import find_tray

__all__ = ["Cork", "Tray", "crop_cork", "find_tray"]
