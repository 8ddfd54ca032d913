package e2e

import (
	"fmt"
	"testing"

	"zabd/bench/cluster"
	"zabd/bench/load"
	"zabd/internal/testenv"
)

func TestCompaction_ReturnsTheMemoryOfDeletedZnodes(t *testing.T) {
	t.Parallel()
	const memoryLimitBytes, budgetBytes = 380e6, 24e6
	for name, sets := range map[string][]load.SparseSet{
		"doubling sizes": load.NewDoublingSets(50e6),
		"99 of 100":      {{Count: 500_000, DataBytes: 100, Stride: 100}},
	} {
		t.Run(name, func(t *testing.T) {
			options := cluster.Options{Standalone: true, Server: testenv.ZabdWithMemoryLimit(t, memoryLimitBytes)}
			thinned, fresh := testenv.StartCluster(t, options).Members[0], testenv.StartCluster(t, options).Members[0]
			for _, set := range sets {
				noError(t, set.CreateKept(openSession(t, fresh)))
				noError(t, set.CreateAndThin(openSession(t, thinned)))
			}
			expectedMax := 2*testenv.GetMemoryUsage(t, fresh).ResidentBytes + budgetBytes
			waitUntilSmall := func() {
				testenv.Eventually(t, func() error {
					if usage := testenv.GetMemoryUsage(t, thinned); usage.ResidentBytes > expectedMax {
						return fmt.Errorf("%d bytes are resident, expected at most %d", usage.ResidentBytes, expectedMax)
					}
					return nil
				})
			}
			waitUntilSmall()

			// A restart may replay the same creates and deletes, under the same limit.
			nodeCount := mntrValue(t, fresh, "zk_znode_count")
			thinned.Kill()
			testenv.Start(t, thinned)
			if count := mntrValue(t, thinned, "zk_znode_count"); count != nodeCount {
				t.Errorf("%d znodes are left, expected %d", count, nodeCount)
			}
			waitUntilSmall()
		})
	}
}
