package replica

import "zabd/zab"

// TreeLimit is the size of the largest tree that a member can hold. Bytes is 0 if
// there is no limit.
type TreeLimit struct {
	Member zab.ID
	Bytes  int64
}

// GetTreeLimit returns the lowest limit among the members, observers included. One
// that is down counts with the last that it stated, since it has to come back. The
// leader enforces this limit; a follower may not have heard from all members.
func (r *Replica) GetTreeLimit() TreeLimit { return r.treeLimit }

func (r *Replica) updateTreeLimit() {
	lowest := TreeLimit{r.config.Zab.Self, r.config.Zab.TreeLimitBytes}
	for _, membership := range r.node.Memberships() {
		for _, m := range membership.Members {
			if limitBytes := r.peerTreeLimits[m.ID]; limitBytes > 0 && (lowest.Bytes == 0 || limitBytes < lowest.Bytes) {
				lowest = TreeLimit{m.ID, limitBytes}
			}
		}
	}
	r.treeLimit = lowest
}
