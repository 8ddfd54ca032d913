package fsm

import (
	"bytes"

	"zabd/wal/batch"
)

const (
	deletionsPerChunk = 256
	deletionBytes     = 48 // besides its entry
)

// deletionLog records the znodes that leave a list while it has open cursors. They
// all read the one log, so a delete takes constant time however many they are.
type deletionLog struct {
	first, last *deletionChunk
	cursorCount int
	newestZxid  batch.Zxid // of its cursors
	totalBytes  int        // of all deletions that it has ever held
}

// deletionChunk is freed once every cursor has passed it.
type deletionChunk struct {
	deletions   []deletion
	next        *deletionChunk
	cursorCount int
	bytes       int
}

type deletion struct {
	id, following nodeID
	czxid         batch.Zxid
	name          []byte // the path, in a list of ephemerals
}

// deletionReader is a position in a deletionLog.
type deletionReader struct {
	log       *deletionLog
	chunk     *deletionChunk
	index     int
	readBytes int // on the scale of totalBytes
}

func (s *State) openDeletionReader(key listKey) deletionReader {
	log := s.deletionLogs[key]
	if log == nil {
		chunk := &deletionChunk{}
		log = &deletionLog{first: chunk, last: chunk}
		s.deletionLogs[key] = log
	}
	log.cursorCount, log.newestZxid = log.cursorCount+1, s.zxid
	log.last.cursorCount++
	return deletionReader{log: log, chunk: log.last, index: len(log.last.deletions), readBytes: log.totalBytes}
}

func (s *State) closeDeletionReader(key listKey, r *deletionReader) {
	r.chunk.cursorCount--
	s.freePassedChunks(r.log)
	if r.log.cursorCount--; r.log.cursorCount == 0 {
		s.streamBytes -= r.log.last.bytes
		delete(s.deletionLogs, key)
	}
}

func (s *State) freePassedChunks(log *deletionLog) {
	for log.first != log.last && log.first.cursorCount == 0 {
		s.streamBytes, log.first = s.streamBytes-log.first.bytes, log.first.next
	}
}

func (r *deletionReader) getUnreadBytes() int { return r.log.totalBytes - r.readBytes }

// readDeletion returns the next deletion, of which there must be one.
func (s *State) readDeletion(r *deletionReader) *deletion {
	if r.index == len(r.chunk.deletions) {
		r.chunk.cursorCount--
		r.chunk, r.index = r.chunk.next, 0
		r.chunk.cursorCount++
		s.freePassedChunks(r.log)
	}
	d := &r.chunk.deletions[r.index]
	r.index, r.readBytes = r.index+1, r.readBytes+deletionBytes+len(d.name)
	return d
}

// preserveEntry precedes the removal of the znode id from the list key.
func (s *State) preserveEntry(key listKey, id nodeID) {
	log, czxid := s.deletionLogs[key], s.node(id).czxid
	if log == nil || czxid > log.newestZxid {
		return
	}
	if len(log.last.deletions) == deletionsPerChunk {
		log.last.next = &deletionChunk{}
		log.last = log.last.next
	}
	name, following := s.readEntry(key, id)
	log.last.deletions = append(log.last.deletions, deletion{id: id, following: following, czxid: czxid, name: bytes.Clone(name)})
	size := deletionBytes + len(name)
	log.last.bytes, log.totalBytes, s.streamBytes = log.last.bytes+size, log.totalBytes+size, s.streamBytes+size
}
