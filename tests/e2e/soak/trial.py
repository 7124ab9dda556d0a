"""One combination of features, from the start of its server to the exit."""

import signal
from contextlib import suppress
from functools import partial

from harness import Repository, Server, wait_until

from . import faults, usage
from .actors import Actor, run_round
from .client import PATIENCE_S, Client
from .ledger import Ledger

CLIENTS = 5
ACTIONS_EACH = 12
FAULTS = 3
FLAGS = [
    "--model-control-mode=explicit",
    "--model-drain-timeout-secs=3600",  # A version that is never let go must show.
    f"--exit-timeout-secs={PATIENCE_S}",
]


def stop(server, ledger):
    ledger.is_stopping = True
    server.process.popen.send_signal(signal.SIGTERM)


def _send_traffic(server, ledger, seed, combination, repository):
    """The round is measured in actions, so a slow machine does as much as a quick one."""
    due = {Actor([seed, n], combination.actions()): ACTIONS_EACH for n in range(CLIENTS)}
    if actions := combination.faults(repository):
        due[Actor([seed, CLIENTS], actions, pause_s=0.02)] = max(FAULTS, len(actions))

    def is_over():
        if any(actor.done_count < count for actor, count in due.items()):
            return False
        if combination.has("shutdown"):
            stop(server, ledger)
        return True

    run_round(partial(Client, server, ledger, combination.setup()), due, is_over, 2 * PATIENCE_S)


def come_to_rest(server, timeout_s=PATIENCE_S):
    with suppress(AssertionError):
        return wait_until(lambda: not any(usage.in_flight(server).values()), timeout=timeout_s)
    raise AssertionError(f"with every client gone, the server has {usage.in_flight(server)}")


def run(seed, combination, folder):
    """Returns what happened, as counts."""
    setup, ledger = combination.setup(), Ledger(combination.excuses())
    repository, journal, snapshots = Repository(folder / "models"), folder / "runs", folder / "kept"
    journal.touch()
    snapshots.mkdir()
    for model in setup.models:
        faults.write(repository, model, ledger, setup)
    env = {"JOURNAL": str(journal), "THALASSA_SNAPSHOT_DIRECTORY": str(snapshots)}
    server = Server(repository, *FLAGS, *combination.flags(), env=env, cwd=folder, loop_count=4)
    try:
        server.__enter__()  # Not `with`: a failed stop would hide the fault that caused it.
        _send_traffic(server, ledger, seed, combination, repository)
        if not ledger.is_stopping:
            come_to_rest(server)
            stop(server, ledger)
        server.process.wait(2 * PATIENCE_S)
        server.stop()
        assert not list(snapshots.iterdir()), "the server left snapshots behind"
        ledger.check_journal(journal.read_text().splitlines())
    except BaseException as error:
        server.process.kill()
        (folder / "log").write_text(server.log)
        error.add_note(f"Seed {seed} failed. Its models and the server's log are in {folder}")
        error.add_note(f'To replay: make soak SOAK_SEEDS={seed} SOAK_FEATURES="{combination}"')
        raise
    return ledger.events
