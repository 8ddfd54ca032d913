package disk

import (
	"os"

	"golang.org/x/sys/unix"
)

// Evict drops a synced file from the page cache, so that the next writes reuse
// its pages instead of taking ever new ones. It is only a hint.
func (d Dir) Evict(name string) {
	if f, err := os.Open(d.Join(name)); err == nil {
		_ = unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_DONTNEED)
		f.Close()
	}
}
