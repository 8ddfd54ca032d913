package e2e

import (
	"context"
	"testing"

	"zabd/bench/cluster"
	"zabd/bench/peak"
	"zabd/internal/testenv"
)

// runPeakCase uses a tree that is large enough for a second copy to exceed the
// budget, which is tighter here than the documented one.
func runPeakCase(t *testing.T, c peak.Case) peak.Result {
	const scale, budgetBytes, limitHeadroomBytes = 0.2, 180e6, 150e6
	treeBytes := peak.GetTreeBytes(scale) * 5 / 4
	limitBytes := treeBytes + budgetBytes + limitHeadroomBytes          // The default zabd.treeBytes must admit the tree.
	ctx, cancel := context.WithTimeout(t.Context(), 3*testenv.Patience) // A case is several waits.
	defer cancel()
	result, err := c.Run(ctx, peak.Options{
		Cluster: testenv.NewCluster(t, cluster.Options{
			Server: testenv.ZabdWithMemoryLimit(t, limitBytes), Voters: c.Voters, Standalone: c.Voters == 0, AdminServer: true,
		}),
		ZabdCommand: cluster.LimitMemory(limitBytes, testenv.Binary(t, "zabd")), Scale: scale,
	})
	t.Logf("%+v", result)
	noError(t, err)
	for _, measured := range result.Peaks {
		expectedMax := int64(budgetBytes)
		if measured.HoldsTree {
			expectedMax += treeBytes
		}
		if measured.Bytes > expectedMax {
			t.Errorf("%s: the peak resident memory is %d bytes, expected at most %d", measured.Step, measured.Bytes, expectedMax)
		}
	}
	return result
}

func TestSnapshot_DoesNotCopyTheTree(t *testing.T) { runPeakCase(t, peak.Snapshot) }

func TestResync_HoldsOneTree(t *testing.T) { runPeakCase(t, peak.Resync) }

func TestMigration_HoldsOneTreeAtMost(t *testing.T) { runPeakCase(t, peak.Migration) }

func TestStore_ShrinksAfterDeletes(t *testing.T) {
	if result := runPeakCase(t, peak.DeleteAll); result.StoreBytes > peak.EmptyStoreBytesMax {
		t.Errorf("the store has %d bytes, expected at most %.0f", result.StoreBytes, peak.EmptyStoreBytesMax)
	}
}
