"""The queue's writers lock only their rows. Here they meet in the worst order, and at random."""

import random
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import anyio
from support import wait_for

from venire.store import Store
from venire.store.daemon.open_units import Closed, Closing, Part, add_parts, claim_due, finish
from venire.store.daemon.queue import Arrival, QueueEntry, claim_waiting, dequeue, enqueue
from venire.store.judging.votes import claim_free, claimed_later, renew_owner


def arrival(id, evaluators="ab", chance=0.5):
    return Arrival(id, id, b"text", [QueueEntry(name, "v", chance) for name in evaluators])


def write(location, change, *arguments):
    with Store(location) as store:
        return anyio.run(store.write_concurrently, change, *arguments)


def query(location, sql):
    with Store(location) as store, store.reading() as db:
        return db.query(sql)


def overlap(location, first, second):
    """Their results, when `first` commits only once `second` has ended or waits for it."""
    done = Event()
    blocked = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database()"
    blocked += " AND wait_event_type = 'Lock'"

    def hold(db):
        result = first(db)
        db.query("SELECT 1")
        done.set()
        wait_for(lambda: later and (later[0].done() or query(location, blocked)))
        return result

    later = []
    with ThreadPoolExecutor(2) as threads:
        earlier = threads.submit(write, location, hold)
        assert done.wait(60)
        later.append(threads.submit(write, location, second))
        return earlier.result(), later[0].result()


def test_a_request_sent_to_two_processes_is_queued_once_at_the_higher_chance(postgres):
    added = overlap(
        postgres,
        lambda db: enqueue(db, [arrival("x", "a")]),
        lambda db: enqueue(db, [arrival("y", "a"), arrival("x", "a", 1)]),
    )
    assert added == ({(0, "a")}, {(0, "a")})
    rows = query(postgres, "SELECT req_id, inclusion_p FROM queue ORDER BY seq")
    assert rows == [("x", 1), ("y", 0.5)]
    assert query(postgres, "SELECT req_id FROM queued_records ORDER BY seq") == [("x",), ("y",)]


def test_text_goes_when_two_processes_remove_its_last_entries(postgres):
    write(postgres, enqueue, [arrival("x")])
    ((seq,),) = query(postgres, "SELECT seq FROM queued_records")
    overlap(postgres, lambda db: dequeue(db, "a", [seq]), lambda db: dequeue(db, "b", [seq]))
    assert query(postgres, "SELECT seq FROM queued_records") == []


def test_a_unit_that_another_process_took_over_is_not_closed(postgres):
    write(postgres, add_parts, [Part("trace", "t", b"span", ["t"], 0)])
    (due,) = write(postgres, claim_due, "trace", "lapsed", 1, 0)
    for_session = Part("session", "s", b"trace", ["s"], 0)
    closing = Closing("lapsed", [Closed(due.key, 1, 1, 1, None)], [for_session])
    taken, is_closed = overlap(
        postgres, lambda db: claim_due(db, "trace", "new", 1, 60), lambda db: finish(db, closing)
    )
    assert (len(taken), is_closed) == (1, False)
    assert query(postgres, "SELECT unit, claim FROM open_units") == [("trace", "new")]


def test_a_vote_is_claimed_by_one_of_two_processes(postgres):
    def admit(owner):
        def claim(db):
            free = {b"shared", owner.encode()} - claimed_later(db, [b"shared"])()
            renew_owner(db, owner, 60)
            claim_free(db, owner, list(free))
            return free

        return claim

    assert overlap(postgres, admit("one"), admit("two")) == ({b"shared", b"one"}, {b"two"})


def test_busy_writers_never_deadlock_and_take_each_entry_once(postgres):
    async def work(seed):
        chance, added, taken = random.Random(seed), 0, []
        with Store(postgres) as store:
            for _ in range(15):
                ids = chance.sample(range(60), 30)
                some = [arrival(str(id), chance=chance.choice([0.5] * 99 + [1])) for id in ids]
                added += len(await store.write_concurrently(enqueue, some))
                for name in chance.sample("ab", 2):
                    rows = await store.write_concurrently(claim_waiting, name, 20, 60)
                    seqs = chance.sample([row.seq for row in rows], len(rows))
                    taken += [
                        (name, it) for it in await store.write_concurrently(dequeue, name, seqs)
                    ]
        return added, taken

    Store(postgres).close()
    with ThreadPoolExecutor(4) as threads:  # a deadlock would raise `StoreUnavailable`
        results = list(threads.map(lambda seed: anyio.run(work, seed), range(4)))
    left = query(postgres, "SELECT evaluator, seq FROM queue")
    entries = [*left, *(it for _, taken in results for it in taken)]
    assert len(entries) == len(set(entries)) == sum(added for added, _ in results) > 200
    assert set(query(postgres, "SELECT seq FROM queued_records")) == {row[1:] for row in left}
