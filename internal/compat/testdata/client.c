/* The multithreaded C client: a writer on one member, a watcher on another.
 *
 *     client WRITER_HOST:PORT WATCHER_HOST:PORT
 */
#define THREADED
#include <poll.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zookeeper/zookeeper.h>

enum { PATIENCE_MS = 30000, POLL_MS = 5 };

#define EXPECT(got, want) expect(__LINE__, #got, (got), (want))

static void expect(int line, const char *what, long long got, long long want) {
    if (got != want) {
        fprintf(stderr, "line %d: %s is %lld, want %lld\n", line, what, got, want);
        exit(1);
    }
}

/* Waits for a callback to fill the slot, and empties it again. */
static int take(atomic_int *slot) {
    for (int waited = 0; *slot == 0 && waited < PATIENCE_MS; waited += POLL_MS) {
        poll(NULL, 0, POLL_MS);
    }
    return atomic_exchange(slot, 0);
}

static atomic_int session_state, event_type, completed;

static void on_event(zhandle_t *zh, int type, int state, const char *path, void *context) {
    if (type == ZOO_SESSION_EVENT) {
        session_state = state;
    } else {
        event_type = type;
    }
}

static void on_auth(int code, const void *context) { completed = code == ZOK ? 1 : code; }

static void on_sync(int code, const char *path, const void *context) { on_auth(code, context); }

static zhandle_t *open_session(const char *host) {
    zhandle_t *zh = zookeeper_init(host, on_event, PATIENCE_MS, NULL, NULL, 0);
    EXPECT(take(&session_state), ZOO_CONNECTED_STATE);
    return zh;
}

static void catch_up(zhandle_t *zh) {
    EXPECT(zoo_async(zh, "/", on_sync, NULL), ZOK);
    EXPECT(take(&completed), 1);
}

static int create(zhandle_t *zh, const char *path, const struct ACL_vector *acl, int mode) {
    return zoo_create(zh, path, NULL, -1, acl, mode, NULL, 0);
}

static void nodes(zhandle_t *zh) {
    char text[64];
    int length = sizeof text;
    struct Stat stat;
    EXPECT(zoo_create2(zh, "/c", "one", 3, &ZOO_OPEN_ACL_UNSAFE, ZOO_PERSISTENT, text, sizeof text, &stat), ZOK);
    EXPECT(stat.dataLength, 3);
    EXPECT(create(zh, "/c", &ZOO_OPEN_ACL_UNSAFE, ZOO_PERSISTENT), ZNODEEXISTS);
    EXPECT(zoo_set2(zh, "/c", NULL, -1, 0, &stat), ZOK);
    EXPECT(stat.version, 1);
    EXPECT(zoo_get(zh, "/c", 0, text, &length, &stat), ZOK);
    EXPECT(length, -1);
    EXPECT(zoo_create(zh, "/c/s-", "", 0, &ZOO_OPEN_ACL_UNSAFE, ZOO_PERSISTENT_SEQUENTIAL, text, sizeof text), ZOK);
    EXPECT(strcmp(text, "/c/s-0000000000"), 0);
    EXPECT(create(zh, "/c/box", &ZOO_OPEN_ACL_UNSAFE, ZOO_CONTAINER), ZOK);
    EXPECT(zoo_create2_ttl(zh, "/c/ttl", "", 0, &ZOO_OPEN_ACL_UNSAFE, ZOO_PERSISTENT_WITH_TTL, 3600000,
                           text, sizeof text, &stat), ZOK);
    struct String_vector children;
    EXPECT(zoo_get_children2(zh, "/c", 0, &children, &stat), ZOK);
    EXPECT(children.count, 3);
    deallocate_String_vector(&children);
    EXPECT(zoo_delete(zh, "/c", -1), ZNOTEMPTY);
}

static void multi(zhandle_t *zh) {
    zoo_op_t ops[2];
    zoo_op_result_t results[2];
    zoo_create_op_init(&ops[0], "/c/m", "", 0, &ZOO_OPEN_ACL_UNSAFE, ZOO_PERSISTENT, NULL, 0);
    zoo_check_op_init(&ops[1], "/c/m", 5);
    EXPECT(zoo_multi(zh, 2, ops, results), ZBADVERSION);
    EXPECT(zoo_exists(zh, "/c/m", 0, NULL), ZNONODE);
    zoo_check_op_init(&ops[1], "/c/m", 0);
    EXPECT(zoo_multi(zh, 2, ops, results), ZOK);
    EXPECT(zoo_exists(zh, "/c/m", 0, NULL), ZOK);
}

static void acls(zhandle_t *owner, zhandle_t *other) {
    const char *credential = "ann:secret";
    EXPECT(zoo_add_auth(owner, "digest", credential, strlen(credential), on_auth, NULL), ZOK);
    EXPECT(take(&completed), 1);
    EXPECT(create(owner, "/c/own", &ZOO_CREATOR_ALL_ACL, ZOO_PERSISTENT), ZOK);
    EXPECT(zoo_set(other, "/c/own", "", 0, -1), ZNOAUTH);
    EXPECT(zoo_set_acl(owner, "/c/own", 0, &ZOO_OPEN_ACL_UNSAFE), ZOK);
    EXPECT(zoo_set(other, "/c/own", "", 0, -1), ZOK);
}

/* Ends by closing the writer's session. */
static void watches(zhandle_t *writer, zhandle_t *watcher) {
    struct Stat stat;
    EXPECT(zoo_exists(watcher, "/c/e", 1, &stat), ZNONODE);
    EXPECT(create(writer, "/c/e", &ZOO_OPEN_ACL_UNSAFE, ZOO_EPHEMERAL), ZOK);
    EXPECT(take(&event_type), ZOO_CREATED_EVENT);
    EXPECT(zoo_exists(watcher, "/c/e", 1, &stat), ZOK);
    EXPECT(stat.ephemeralOwner, zoo_client_id(writer)->client_id);

    EXPECT(zoo_exists(watcher, "/c", 1, &stat), ZOK);
    EXPECT(zoo_remove_all_watches(watcher, "/c", ZWATCHTYPE_DATA, 0), ZOK);
    EXPECT(zoo_set(writer, "/c", "", 0, -1), ZOK);
    catch_up(watcher);
    EXPECT(event_type, 0);

    EXPECT(zookeeper_close(writer), ZOK);
    EXPECT(take(&event_type), ZOO_DELETED_EVENT);
}

int main(int argc, char **argv) {
    EXPECT(argc, 3);
    zoo_set_debug_level(ZOO_LOG_LEVEL_WARN);
    zhandle_t *writer = open_session(argv[1]), *watcher = open_session(argv[2]);
    nodes(writer);
    multi(writer);
    acls(writer, watcher);
    watches(writer, watcher);
    EXPECT(zookeeper_close(watcher), ZOK);
    puts("all calls passed");
    return 0;
}
