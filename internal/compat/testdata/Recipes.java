import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.concurrent.TimeUnit.SECONDS;

import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.Callable;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.LinkedBlockingQueue;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.framework.recipes.cache.CuratorCache;
import org.apache.curator.framework.recipes.cache.CuratorCacheListener;
import org.apache.curator.framework.recipes.leader.LeaderLatch;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;
import org.apache.curator.retry.RetryNTimes;
import org.apache.curator.x.discovery.ServiceCache;
import org.apache.curator.x.discovery.ServiceDiscovery;
import org.apache.curator.x.discovery.ServiceDiscoveryBuilder;
import org.apache.curator.x.discovery.ServiceInstance;
import org.apache.zookeeper.CreateMode;
import org.apache.zookeeper.Op;
import org.apache.zookeeper.OpResult;
import org.apache.zookeeper.ZooDefs.Ids;
import org.apache.zookeeper.ZooKeeper;
import org.apache.zookeeper.data.Stat;

/**
 * The Java client and Curator's recipes, with one client on each member.
 * Its argument is HOST:PORT,HOST:PORT,HOST:PORT.
 */
public class Recipes {
    static final int PATIENCE_SECONDS = 30;
    static final List<CuratorFramework> clients = new ArrayList<>();

    public static void main(String[] args) {
        try {
            for (String member : args[0].split(",")) {
                clients.add(connect(member));
            }
            plainClient(clients.get(0).getZookeeperClient().getZooKeeper());
            mutex();
            cache();
            leaderLatch();
            serviceDiscovery(connect(args[0]));
            System.out.println("all recipes passed");
            System.exit(0);
        } catch (Throwable failure) {
            // Curator's threads would keep the process alive.
            failure.printStackTrace();
            System.exit(1);
        }
    }

    static CuratorFramework connect(String hosts) throws Exception {
        CuratorFramework client = CuratorFrameworkFactory.newClient(hosts, new RetryNTimes(0, 0));
        client.start();
        expect("connected", client.blockUntilConnected(PATIENCE_SECONDS, SECONDS), true);
        return client;
    }

    static void expect(String what, Object got, Object want) {
        if (!Objects.equals(got, want)) {
            throw new AssertionError(what + ": got " + got + ", want " + want);
        }
    }

    static void await(String what, Callable<Object> got, Object want) throws Exception {
        long deadline = System.nanoTime() + SECONDS.toNanos(PATIENCE_SECONDS);
        while (!want.equals(got.call()) && System.nanoTime() < deadline) {
            Thread.sleep(10);
        }
        expect(what, got.call(), want);
    }

    /** The calls that only the Java client has. */
    static void plainClient(ZooKeeper zk) throws Exception {
        Stat stat = new Stat();
        zk.create("/java", new byte[3], Ids.OPEN_ACL_UNSAFE, CreateMode.CONTAINER, stat);
        expect("owner of a container", stat.getEphemeralOwner(), 0L);
        zk.create("/java/ttl", null, Ids.OPEN_ACL_UNSAFE, CreateMode.PERSISTENT_WITH_TTL, stat, 3_600_000);
        zk.create("/java/mine", null, Ids.OPEN_ACL_UNSAFE, CreateMode.EPHEMERAL, stat);
        expect("owner of an ephemeral", stat.getEphemeralOwner(), zk.getSessionId());
        expect("getEphemerals", zk.getEphemerals("/java"), List.of("/java/mine"));
        expect("getAllChildrenNumber", zk.getAllChildrenNumber("/java"), 2);
        expect("whoAmI", zk.whoAmI().get(0).getUser(), "127.0.0.1");

        List<OpResult> read = zk.multi(List.of(Op.getData("/java"), Op.getChildren("/java/absent")));
        expect("multiRead data", ((OpResult.GetDataResult) read.get(0)).getData().length, 3);
        expect("multiRead error", ((OpResult.ErrorResult) read.get(1)).getErr(), -101);
    }

    /** The versioned write fails if two clients ever hold the lock at once. */
    static void mutex() throws Exception {
        clients.get(0).create().creatingParentsIfNeeded().forPath("/curator/count");
        List<Callable<Integer>> workers = new ArrayList<>();
        for (CuratorFramework client : clients) {
            workers.add(() -> {
                InterProcessMutex mutex = new InterProcessMutex(client, "/curator/mutex");
                int version = 0;
                for (int i = 0; i < 10; i++) {
                    expect("acquired", mutex.acquire(PATIENCE_SECONDS, SECONDS), true);
                    version = client.checkExists().forPath("/curator/count").getVersion();
                    version = client.setData().withVersion(version).forPath("/curator/count").getVersion();
                    mutex.release();
                }
                return version;
            });
        }
        int highest = 0;
        for (Future<Integer> worker : Executors.newCachedThreadPool().invokeAll(workers)) {
            highest = Math.max(highest, worker.get());
        }
        expect("writes under the lock", highest, 10 * clients.size());
    }

    /** CuratorCache rests on a recursive watch. */
    static void cache() throws Exception {
        BlockingQueue<String> seen = new LinkedBlockingQueue<>();
        CountDownLatch loaded = new CountDownLatch(1);
        try (CuratorCache cache = CuratorCache.build(clients.get(1), "/curator/cache")) {
            cache.listenable().addListener(CuratorCacheListener.builder()
                .forAll((type, before, after) -> seen.add(type + " " + (after == null ? before : after).getPath()))
                .forInitialized(loaded::countDown)
                .build());
            cache.start();
            expect("cache loaded", loaded.await(PATIENCE_SECONDS, SECONDS), true);

            CuratorFramework writer = clients.get(2);
            for (String path : List.of("/curator/cache", "/curator/cache/a", "/curator/cache/a/b")) {
                writer.create().forPath(path);
                expect("event", seen.poll(PATIENCE_SECONDS, SECONDS), "NODE_CREATED " + path);
            }
            writer.setData().forPath("/curator/cache/a/b", "new".getBytes(UTF_8));
            expect("event", seen.poll(PATIENCE_SECONDS, SECONDS), "NODE_CHANGED /curator/cache/a/b");
            expect("cached data", new String(cache.get("/curator/cache/a/b").get().getData(), UTF_8), "new");
            writer.delete().forPath("/curator/cache/a/b");
            expect("event", seen.poll(PATIENCE_SECONDS, SECONDS), "NODE_DELETED /curator/cache/a/b");
        }
    }

    static void leaderLatch() throws Exception {
        List<LeaderLatch> latches = new ArrayList<>();
        for (CuratorFramework client : clients) {
            LeaderLatch latch = new LeaderLatch(client, "/curator/latch", "candidate-" + latches.size());
            latches.add(latch);
            latch.start();
            await("candidates", () -> latch.getParticipants().size(), latches.size());
        }
        while (!latches.isEmpty()) {
            LeaderLatch first = latches.remove(0);
            expect("the oldest candidate leads", first.await(PATIENCE_SECONDS, SECONDS), true);
            expect("another leads too", latches.stream().anyMatch(LeaderLatch::hasLeadership), false);
            first.close();
        }
    }

    static ServiceDiscovery<Void> discovery(CuratorFramework client) throws Exception {
        ServiceDiscovery<Void> discovery =
            ServiceDiscoveryBuilder.builder(Void.class).client(client).basePath("/curator/services").build();
        discovery.start();
        return discovery;
    }

    static ServiceInstance<Void> instance(int port) throws Exception {
        return ServiceInstance.<Void>builder().name("search").address("127.0.0.1").port(port).build();
    }

    static void serviceDiscovery(CuratorFramework leaving) throws Exception {
        discovery(clients.get(0)).registerService(instance(8001));
        ServiceCache<Void> consumer = discovery(clients.get(1)).serviceCacheBuilder().name("search").build();
        consumer.start();
        Callable<Object> ports = () -> consumer.getInstances().stream().map(ServiceInstance::getPort).sorted().toList();

        discovery(leaving).registerService(instance(8002));
        await("providers", ports, List.of(8001, 8002));
        leaving.close();
        await("providers after one has left", ports, List.of(8001));
    }
}
