//go:build !linux

package cluster

import "syscall"

// DieWithParent returns no attributes: only Linux can tie a child's life to its
// parent's. Here a parent that is killed outright leaves its children running.
func DieWithParent() *syscall.SysProcAttr { return nil }

// awaitStop does not wait here, so a paused member may run on for a moment.
func awaitStop(int) error { return nil }
