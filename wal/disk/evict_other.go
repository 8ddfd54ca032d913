//go:build !linux

package disk

// Evict does nothing: only Linux takes the hint.
func (d Dir) Evict(string) {}
