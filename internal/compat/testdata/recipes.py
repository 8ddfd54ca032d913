"""kazoo's API and recipes, with one client on each member.

    recipes.py HOST:PORT,HOST:PORT,HOST:PORT
"""
import queue
import sys
import threading
import unittest
from concurrent.futures import ThreadPoolExecutor

from kazoo import exceptions
from kazoo.client import KazooClient
from kazoo.recipe.cache import TreeCache, TreeEvent
from kazoo.security import make_digest_acl

MEMBERS = sys.argv.pop(1).split(",")
PATIENCE = 30


class Recipes(unittest.TestCase):
    def setUp(self):
        self.root = "/kazoo/" + self._testMethodName
        self.clients = [self.connect(member) for member in MEMBERS]
        self.a, self.b, self.c = self.clients
        self.a.ensure_path(self.root)
        self.on_each(lambda client: client.sync(self.root))

    def connect(self, hosts):
        client = KazooClient(hosts, timeout=PATIENCE)
        client.start(PATIENCE)
        self.addCleanup(client.close)
        self.addCleanup(client.stop)
        return client

    def on_each(self, job):
        with ThreadPoolExecutor(len(self.clients)) as pool:
            return list(pool.map(job, self.clients, timeout=PATIENCE))

    def increment(self, client):
        """Loses updates, or fails, unless the caller excludes all others."""
        data, stat = client.get(self.root)
        client.set(self.root, b"%d" % (int(data or 0) + 1), stat.version)

    def latest(self, path):
        self.a.sync(path)
        return self.a.get(path)[0]

    def test_server_version(self):
        for client in self.clients:
            self.assertGreaterEqual(client.server_version(), (3, 8))
            self.assertEqual(client.command(b"ruok"), "imok")

    def test_nodes(self):
        path, stat = self.a.create(self.root + "/n", b"one", include_data=True)
        self.assertEqual((stat.version, stat.dataLength), (0, 3))
        self.assertEqual(self.a.set(path, None, 0).version, 1)
        self.assertIsNone(self.a.get(path)[0])
        self.assertRaises(exceptions.BadVersionError, self.a.delete, path, 0)
        self.assertRaises(exceptions.NodeExistsError, self.b.create, path)
        self.assertEqual(self.b.create(path + "/s-", sequence=True), path + "/s-0000000000")
        self.assertRaises(exceptions.NotEmptyError, self.c.delete, path)
        self.c.delete(path, recursive=True)
        self.assertIsNone(self.c.exists(path))

    def test_chroot(self):
        self.connect(MEMBERS[1] + self.root).create("/inside", b"here")
        self.assertEqual(self.latest(self.root + "/inside"), b"here")

    def test_transaction(self):
        failing = self.a.transaction()
        failing.create(self.root + "/x")
        failing.check(self.root, 7)
        failing.delete(self.root + "/x")
        self.assertEqual(
            [type(result) for result in failing.commit()],
            [exceptions.RolledBackError, exceptions.BadVersionError, exceptions.RuntimeInconsistency])
        with self.b.transaction() as passing:
            passing.create(self.root + "/x", b"1")
            passing.set_data(self.root + "/x", b"2", 0)
        self.assertEqual(self.latest(self.root + "/x"), b"2")

    def test_digest(self):
        self.a.add_auth("digest", "ann:secret")
        path = self.a.create(self.root + "/own", b"mine", [make_digest_acl("ann", "secret", all=True)])
        self.b.sync(path)
        self.assertRaises(exceptions.NoAuthError, self.b.get, path)
        self.b.add_auth("digest", "ann:secret")
        self.assertEqual(self.b.get(path)[0], b"mine")

    def test_lock(self):
        def work(client):
            for _ in range(5):
                with client.Lock(self.root + "/lock"):
                    self.increment(client)
        self.on_each(work)
        self.assertEqual(self.latest(self.root), b"15")

    def test_read_write_lock(self):
        readers = [client.ReadLock(self.root) for client in (self.a, self.b)]
        for reader in readers:
            self.assertTrue(reader.acquire(blocking=False))
        writer = self.c.WriteLock(self.root)
        self.assertFalse(writer.acquire(blocking=False))
        for reader in readers:
            reader.release()
        self.assertTrue(writer.acquire(timeout=PATIENCE))

    def test_semaphore(self):
        first, second, third = [client.Semaphore(self.root + "/pool", max_leases=2) for client in self.clients]
        self.assertTrue(first.acquire(timeout=PATIENCE))
        self.assertTrue(second.acquire(timeout=PATIENCE))
        self.assertFalse(third.acquire(blocking=False))
        self.a.stop()
        self.assertTrue(third.acquire(timeout=PATIENCE))

    def test_election(self):
        self.on_each(lambda client: client.Election(self.root + "/office").run(self.increment, client))
        self.assertEqual(self.latest(self.root), b"3")

    def test_counter(self):
        def work(client):
            counter = client.Counter(self.root)
            for _ in range(3):
                counter += 1
        self.on_each(work)
        self.assertEqual(self.latest(self.root), b"9")

    def test_barrier(self):
        self.a.Barrier(self.root + "/gate").create()
        self.b.sync(self.root)
        gate = self.b.Barrier(self.root + "/gate")
        self.assertFalse(gate.wait(0.05))
        threading.Timer(0.05, self.c.Barrier(self.root + "/gate").remove).start()
        self.assertTrue(gate.wait(PATIENCE))

    def test_double_barrier(self):
        arrived = []

        def work(client):
            arrived.append(client)
            client.DoubleBarrier(self.root, 3).enter()
            return len(arrived)
        self.assertEqual(self.on_each(work), [3, 3, 3])

    def test_queues(self):
        for kind in ("Queue", "LockingQueue"):
            path = self.root + "/" + kind
            for item, priority in ((b"last", 200), (b"first", 10), (b"second", 10)):
                getattr(self.a, kind)(path).put(item, priority)
        self.b.sync(self.root)
        plain, locking = self.b.Queue(self.root + "/Queue"), self.b.LockingQueue(self.root + "/LockingQueue")
        for item in (b"first", b"second", b"last"):
            self.assertEqual(plain.get(), item)
            self.assertEqual(locking.get(PATIENCE), item)
            self.assertTrue(locking.consume())

    def test_party(self):
        for name, client in zip("abc", self.clients):
            client.Party(self.root, name).join()
        self.b.stop()
        self.a.sync(self.root)
        self.assertEqual(sorted(self.a.Party(self.root)), ["a", "c"])

    def test_data_watch(self):
        seen, path = queue.Queue(), self.root + "/watched"
        self.b.DataWatch(path, lambda data, stat: seen.put(data))
        self.assertIsNone(seen.get(timeout=PATIENCE))
        self.a.create(path, b"one")
        self.assertEqual(seen.get(timeout=PATIENCE), b"one")
        self.c.set(path, b"two")
        self.assertEqual(seen.get(timeout=PATIENCE), b"two")
        self.a.delete(path)
        self.assertIsNone(seen.get(timeout=PATIENCE))

    def test_tree_cache(self):
        seen, path = queue.Queue(), self.root + "/leaf"
        cache = TreeCache(self.c, self.root)
        cache.listen(lambda event: seen.put(event.event_type))
        cache.start()
        self.addCleanup(cache.close)
        while seen.get(timeout=PATIENCE) != TreeEvent.INITIALIZED:
            pass
        self.a.create(path, b"green")
        self.assertEqual(seen.get(timeout=PATIENCE), TreeEvent.NODE_ADDED)
        self.assertEqual(cache.get_data(path).data, b"green")
        self.b.delete(path)
        self.assertEqual(seen.get(timeout=PATIENCE), TreeEvent.NODE_REMOVED)


unittest.main()
