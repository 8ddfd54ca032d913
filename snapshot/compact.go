package snapshot

import (
	"context"

	"github.com/cockroachdb/pebble/v2"
)

// StoreSlackBytes is how far the store may exceed twice its live records before
// CompactIfSparse rewrites it. Both are measured before compression.
const StoreSlackBytes = 32 << 20

// CompactIfSparse drops deleted and overwritten records if they outweigh
// liveBytes, the size of the live ones. Pebble compacts by the number of tables,
// so by itself it would keep them for ever once writes stop.
func (s *Store) CompactIfSparse(ctx context.Context, liveBytes int64) error {
	s.compacting.Lock()
	defer s.compacting.Unlock()
	levels, err := s.engine.db.SSTables(pebble.WithProperties())
	if err != nil {
		return s.engine.keepRead(err)
	}
	var storedBytes int64
	for _, tables := range levels {
		for _, table := range tables {
			storedBytes += int64(table.Properties.RawKeySize + table.Properties.RawValueSize)
		}
	}
	if storedBytes <= 2*liveBytes+StoreSlackBytes {
		return nil
	}
	if err := s.engine.db.Compact(ctx, allKeys.Start, allKeys.End, false); ctx.Err() == nil {
		return s.engine.keep(err)
	}
	return nil
}
