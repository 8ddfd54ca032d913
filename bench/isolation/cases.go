package isolation

import "time"

// GetCases lists every case.
func GetCases() []*Case {
	const linkSessionTimeout = 15 * time.Second
	return []*Case{
		{
			Name: "slow-reader", Description: "a lock holder with a 6 s session reads 15,000 events a second of 300,000", run: runSlowReader,
			loadTimeout: 30 * time.Second,
		},
		{Name: "acl-checks", Description: "a multi of 20,000 checks on a znode with 5,000 ip ACL entries", run: runACLChecks},
		{Name: "quota-text", Description: "a multi of 10,000 creates under a quota of 1 MB of text", run: runQuotaText},
		{Name: "many-children", Description: "getChildren of 5,000,000 children", run: runManyChildren},
		{Name: "long-listing", Description: "getChildren with a reply of 280 MB", run: runLongListing},
		{Name: "deep-ephemerals", Description: "getEphemerals of 100,000 paths that are 1,000 names deep", run: runDeepEphemerals},
		{Name: "event-fan-out", Description: "1,000 recursive watchers and a multi of 15,000 creates", run: runEventFanOut},
		{Name: "close-watches", Description: "a connection with 2,000,000 watches closes", run: runCloseWatches},
		{Name: "deep-watches", Description: "10,000 watches on absent paths that are 1,023 names deep, then a close", run: runDeepWatches},
		{
			Name: "link-20", Description: "bulk writes over peer links of 20 Mbit/s at 50 ms", run: newBulkWrites(20e6),
			Proxied: true, DelaysWrites: true, onFollower: true, sessionTimeout: linkSessionTimeout,
		},
		{
			Name: "link-100", Description: "bulk writes over peer links of 100 Mbit/s at 50 ms", run: newBulkWrites(100e6),
			Proxied: true, DelaysWrites: true, onFollower: true, sessionTimeout: linkSessionTimeout,
		},
		{
			Name: "link-large-write", Description: "one write of 1 MB that takes 1.6 s to cross a peer link", run: runLargeWrite,
			Proxied: true, DelaysWrites: true, onFollower: true, sessionTimeout: linkSessionTimeout,
		},
		{
			Name: "slow-leader-disk", Description: "the leader's fsync takes 1 s, under 4 MB/s of writes", run: runSlowLeaderDisk,
			InterceptFsync: true, ElectionsMax: 1, loadTimeout: 30 * time.Second,
		},
		{
			Name: "slow-election", Description: "the leader is killed, and both survivors' fsync takes 5 s", run: runSlowElection,
			InterceptFsync: true, ElectionsMax: 1, LosesQuorum: true, DelaysWrites: true,
			onFollower: true, sessionTimeout: 40 * time.Second, loadTimeout: 50 * time.Second,
		},
		{Name: "pipelined-writes", Description: "40 sessions keep 2,000 writes each in flight", run: runPipelinedWrites},
		{Name: "end-ephemerals", Description: "50 sessions with 1,000,000 ephemerals close at once", run: runEndEphemerals},
		{Name: "end-sessions", Description: "10,000 sessions expire at once", run: runEndSessions},
		{Name: "restore-watches", Description: "200 connections restore 5,000,000 watches", run: runRestoreWatches},

		{Name: "largest-multi", Description: "multis of 1 MB: creates, sets, checks and deletes", run: runLargestMulti},
		{Name: "largest-multi-read", Description: "a multiRead of 60 values of 1 MB, then multiReads of 1 MB: listings, and values", run: runLargestMultiRead},
		{Name: "largest-data", Description: "pipelined setData and getData of 1 MB", run: runLargestData},
		{Name: "largest-acl", Description: "setACL and pipelined getACL of 30,000 entries", run: runLargestACL},
		{Name: "many-identities", Description: "60 identities: whoAmI, auth ACLs, and reads against 5,000 digest entries", run: runManyIdentities},
		{Name: "deep-paths", Description: "reads and multis that alternate between paths 1,000 names deep", run: runDeepPaths},
		{Name: "nested-watches", Description: "100 connections add, fire, check and remove a recursive watch on each of 1,000 levels", run: runNestedWatches},
		{Name: "stale-watches", Description: "20 connections restore 2,000,000 watches that all fire", run: runStaleWatches},
		{Name: "watched-ephemerals", Description: "a session with 20,000 ephemerals closes, each with 250 watchers", run: runWatchedEphemerals},
		{Name: "denied-watchers", Description: "2,000 recursive watchers that may not read a multi of 15,000 creates", run: runDeniedWatchers},
		{Name: "listing-herd", Description: "1,000 clients list 20,000 ephemerals while their session closes", run: runListingHerd},
		{Name: "large-value-herd", Description: "500 clients read a value of 1 MB, one request at a time", run: runLargeValueHerd},
		{Name: "reads-between-writes", Description: "pipelines of a write of 1 MB, 300 reads of it, and another write", run: runReadsBetweenWrites},
		{Name: "count-descendants", Description: "pipelined getAllChildrenNumber of 200,000 znodes", run: runCountDescendants},
		{Name: "reap-nodes", Description: "100,000 TTL znodes and containers become due at once", run: runReapNodes},
		{Name: "sync-flood", Description: "40 sessions on a follower keep 2,000 syncs each in flight", run: runSyncFlood, onFollower: true},
		{Name: "connection-churn", Description: "32 clients open and close sessions without a pause", run: runConnectionChurn},
		{Name: "unread-replies", Description: "20 connections request 2 GB of replies and read only the first", run: runUnreadReplies},
	}
}
