"""A fork while another thread holds the transactions of one or two galleries."""

import subprocess
import sys

# The scripts run in a subprocess, so that a deadlock ends in a timeout.
TWO_GALLERIES_SCRIPT = """
import os, sys, threading, time
from gaitsdk import Gallery

galleries = [Gallery(path or None) for path in sys.argv[1:]]
for index, (outer, inner) in enumerate([galleries, galleries[::-1]]):
    holds_outer = threading.Event()

    def write_to_both():
        with outer.transaction():
            outer.add([1, 2], index)
            holds_outer.set()
            time.sleep(0.1)  # The fork starts during this delay.
            with inner.transaction():
                inner.add([1, 2], index)

    thread = threading.Thread(target=write_to_both)
    thread.start()
    holds_outer.wait()
    if not (child_pid := os.fork()):
        for gallery in galleries:
            assert index in gallery
            gallery.add([2, 1], "child")
        os._exit(0)
    thread.join()
    assert os.waitpid(child_pid, 0)[1] == 0
    for gallery in galleries:
        gallery.add([3, 1], "parent")
"""

HELD_GALLERY_SCRIPT = """
import os, sys, threading
from gaitsdk import Gallery, GalleryClosed
from gaitsdk.gallery import forking

forking.FORK_TIMEOUT_SECONDS = 0.2
held, idle = Gallery(sys.argv[1] or None), Gallery()
holds_lock, child_exited = threading.Event(), threading.Event()

def hold_transaction():
    with held.transaction():
        held.add([1, 2], "ada")
        holds_lock.set()
        child_exited.wait()
        held.add([1, 3], "bob")

thread = threading.Thread(target=hold_transaction)
thread.start()
holds_lock.wait()
if not (child_pid := os.fork()):
    idle.add([1, 2], "child")
    for call in (held.identities, lambda: held.identify([1, 2]), lambda: held.add([2, 1], "eve")):
        try:
            call()
        except GalleryClosed as error:
            print(error)
    held.close()
    sys.exit()
exit_status = os.waitpid(child_pid, 0)[1]
child_exited.set()
thread.join()
assert exit_status == 0
assert held.identities() == ["ada", "bob"]
"""

BUSY_GALLERIES_SCRIPT = """
import os, threading, time
from gaitsdk import Gallery
from gaitsdk.gallery import forking

forking.FORK_TIMEOUT_SECONDS = 2
galleries, has_forked = [Gallery() for _ in range(3)], threading.Event()

def write_continuously(gallery):
    while not has_forked.is_set():
        with gallery.transaction():
            time.sleep(0.01)

for gallery in galleries:
    threading.Thread(target=write_continuously, args=[gallery]).start()
if not (child_pid := os.fork()):
    for gallery in galleries:
        gallery.add([1, 2], "child")
    os._exit(0)
has_forked.set()
assert os.waitpid(child_pid, 0)[1] == 0
"""

WAITING_WRITER_SCRIPT = """
import os, sys, threading, time
from gaitsdk import Gallery
from gaitsdk.gallery import forking

forking.FORK_TIMEOUT_SECONDS = 0.2
lock_holder, waiter = Gallery(sys.argv[1]), Gallery(sys.argv[1], timeout=60)
thread = threading.Thread(target=waiter.add, args=([1, 2], "ada"))
with lock_holder.transaction():
    thread.start()
    time.sleep(0.1)
    if not (child_pid := os.fork()):
        os._exit(0)
    assert os.waitpid(child_pid, 0)[1] == 0
thread.join()
assert lock_holder.identities() == ["ada"]
"""


def run_script(script, *locations):
    command = [sys.executable, "-c", script, *(str(location or "") for location in locations)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_fork_waits_for_two_galleries_locked_in_either_order(location, tmp_path):
    run_script(TWO_GALLERIES_SCRIPT, location, location and tmp_path / "second.gallery")


def test_fork_beside_continuous_writers_closes_no_gallery():
    run_script(BUSY_GALLERIES_SCRIPT)


def test_fork_beside_writer_that_waits_inside_sqlite(sqlite):
    run_script(WAITING_WRITER_SCRIPT, sqlite)


def test_gallery_locked_past_fork_timeout_is_closed_in_child(location, open_gallery):
    messages = run_script(HELD_GALLERY_SCRIPT, location).splitlines()
    assert len(messages) == 3
    assert all("fork" in message for message in messages)
    if location:
        assert open_gallery(location).identities() == ["ada", "bob"]
