"""Records alerting's state for later releases to open: `python tests/released/record_alerts.py FOLDER`.

Run it once for each new format version, and never change a recorded folder.
"""

import shutil
import sys
from pathlib import Path
from unittest.mock import patch

sys.path.insert(0, str(Path(__file__).parents[1]))

from gpulens_alerts import asking, journal
from gpulens_alerts.folder import Folder
from gpulens_alerts.notification import Refused, TryAgain
from gpulens_core.settings.alerts import Match
from gpulens_core.store.layout import Store
from support.alerting import EPOCH, Inbox, Process, live, publish, settings_of


def record(target):
    """One alert is told and acknowledged, a second waits in the outbox, and a third finding is silenced."""
    store = Store.create(str(target))
    folder, chat, gone = Folder(store), Inbox(), Inbox()
    gone.error = Refused("HTTP 410 Gone")
    process = Process(store, settings_of(["chat", "gone"], group_wait_s=0), chat=chat, gone=gone)
    asking.silence(folder, [], Match(nodes=("n3",)), "1h", "new fans", EPOCH)
    lifted, _ = asking.silence(folder, [], Match(nodes=("n2",)), "1h", "a mistake", EPOCH)
    asking.unsilence(folder, lifted.id, EPOCH)
    publish(
        store, [live("told", 0, kind="hardware_fault", severity="critical"), live("hushed", 0, node="n3")]
    )
    process.look(0)
    asking.acknowledge(folder, "told", "on it", EPOCH)
    process.look(1)
    with patch.object(journal, "_RECORDS_PER_SNAPSHOT", 1):
        process.look(10)
    chat.error = TryAgain("HTTP 503")
    publish(store, [live("waiting", 20, kind="hang", node="n2")])
    process.look(20).kill()
    shutil.rmtree(folder.root / "scratch")
    (folder.root / "leader.lock").unlink()


if __name__ == "__main__":
    with patch("socket.gethostname", return_value="host"), patch("getpass.getuser", return_value="user"):
        record(Path(sys.argv[1]))
