package wal

import (
	"fmt"
	"os"
	"slices"
	"strconv"

	"zabd/wal/batch"
)

// DirName is the log's directory inside a member's log directory.
const DirName = "wal"

const segmentNameBytes = 20

// segmentName is how tidwall/wal names the segment that begins at index.
func segmentName(index uint64) string { return fmt.Sprintf("%0*d", segmentNameBytes, index) }

func parseSegmentName(name string) (index uint64, ok bool) {
	index, err := strconv.ParseUint(name, 10, 64)
	return index, err == nil && index > 0 && len(name) == segmentNameBytes
}

// marker is a lower bound on where the log ends, without which a log that lost
// its last segment would look whole. It is all in the name of an empty file,
// so that moving it costs one rename and needs no room on the disk.
type marker struct {
	log     ID
	segment uint64     // exists
	synced  uint64     // the entries through this index are durable
	zxid    batch.Zxid // where the entry at synced ends; the base of an empty log
}

const markerFormat = "tail-%016x-%d-%d-%x"

func (m marker) name() string {
	return fmt.Sprintf(markerFormat, uint64(m.log), m.segment, m.synced, uint64(m.zxid))
}

func parseMarker(name string) (m marker, ok bool) {
	_, err := fmt.Sscanf(name, markerFormat, &m.log, &m.segment, &m.synced, &m.zxid)
	return m, err == nil && m.name() == name
}

// listing is the log's files at one moment.
type listing struct {
	segments []uint64 // ascending
	markers  []marker // one, in a sound log
}

func list(dir string) (listing, error) {
	files, err := os.ReadDir(dir)
	var l listing
	for _, file := range files {
		if index, ok := parseSegmentName(file.Name()); ok {
			l.segments = append(l.segments, index)
		} else if m, ok := parseMarker(file.Name()); ok {
			l.markers = append(l.markers, m)
		}
	}
	return l, err
}

func (l listing) equal(other listing) bool {
	return slices.Equal(l.segments, other.segments) && slices.Equal(l.markers, other.markers)
}

// after gives the first segment that follows the one at index.
func (l listing) after(index uint64) (segment uint64, ok bool) {
	at, found := slices.BinarySearch(l.segments, index)
	if found {
		at++
	}
	if at == len(l.segments) {
		return 0, false
	}
	return l.segments[at], true
}
