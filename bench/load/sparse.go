package load

import (
	"fmt"

	"zabd/bench/client"
	"zabd/netio/wire"
)

// SparseSet is Count znodes that are created together, and of which only every
// Stride-th is kept. That leaves a few znodes in each page of a server's memory.
type SparseSet struct{ Count, DataBytes, Stride int }

// NewDoublingSets returns a set of totalBytes for each size from 200 to 6,400
// bytes, so that none can reuse the space that an earlier one freed.
func NewDoublingSets(totalBytes int) (sets []SparseSet) {
	for dataBytes := 200; dataBytes <= 6400; dataBytes *= 2 {
		sets = append(sets, SparseSet{Count: max(totalBytes/dataBytes, 1), DataBytes: dataBytes, Stride: 20})
	}
	return sets
}

// CreateAndThin creates all of the set, and then deletes the znodes that are not kept.
func (set SparseSet) CreateAndThin(conn *client.Conn) error {
	if err := set.create(conn, set.Count, 1); err != nil {
		return err
	}
	return conn.CallAll(set.Count-set.countKept(), func(i int) client.Request {
		return client.Delete(set.formatPath(i+i/(set.Stride-1)+1), wire.AnyVersion)
	})
}

// CreateKept creates only the znodes that CreateAndThin leaves.
func (set SparseSet) CreateKept(conn *client.Conn) error {
	return set.create(conn, set.countKept(), set.Stride)
}

func (set SparseSet) countKept() int { return (set.Count + set.Stride - 1) / set.Stride }

func (set SparseSet) create(conn *client.Conn, count, step int) error {
	data := make([]byte, set.DataBytes)
	return conn.CallAll(count, func(i int) client.Request {
		return client.Create(set.formatPath(i*step), data, client.OpenACL, wire.ModePersistent)
	})
}

func (set SparseSet) formatPath(index int) string {
	return fmt.Sprintf("/%d-%09d", set.DataBytes, index)
}
