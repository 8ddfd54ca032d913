package zkfile

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"hash"
	"hash/adler32"
	"io"
	"os"

	"zabd/netio/wire"
)

const (
	// openACLKey stands for the open list, which the ACL table leaves out.
	openACLKey = -1
	// endMark follows the last node and closes each seal. The root is stored as "".
	endMark = "/"
)

// Visitor receives the contents of a snapshot: all sessions, then the nodes,
// parents first. It may keep what it is given. Nodes share their ACLs.
type Visitor struct {
	Session func(Session) error
	Node    func(Node) error
}

// ReadSnapshot reads one snapshot. The checksums come last, so what it visits
// is proven only once it returns nil. Every error but a failure to open the
// file, the visitor's included, is a *Damage.
func ReadSnapshot(path string, visit Visitor) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return readSnapshot(path, file, visit)
}

func readSnapshot(path string, file io.Reader, visit Visitor) error {
	expanded, err := expand(file)
	if err != nil {
		return &Damage{File: path, Cause: err}
	}
	r := snapshotReader{in: bufio.NewReaderSize(expanded, readBufferBytes), sum: adler32.New()}
	r.header()
	r.sessions(visit.Session)
	r.nodes(r.aclTable(), visit.Node)
	r.seal()
	r.trailers()
	if r.err != nil {
		return &Damage{File: path, Offset: r.recordOffset, Cause: r.err}
	}
	return nil
}

// snapshotReader gives zero values after its first error, like wire.Decoder.
type snapshotReader struct {
	in                   *bufio.Reader
	sum                  hash.Hash32
	scratch              []byte
	offset, recordOffset int64
	err                  error
}

// beginRecord notes the offset that an error will name.
func (r *snapshotReader) beginRecord() bool {
	if r.err == nil {
		r.recordOffset = r.offset
	}
	return r.err == nil
}

func (r *snapshotReader) fail(err error) {
	if errors.Is(err, io.ErrUnexpectedEOF) {
		err = errors.New("the snapshot is cut short")
	}
	if r.err == nil {
		r.err = err
	}
}

func (r *snapshotReader) read(buffer []byte, size int) []byte {
	if r.err != nil {
		return nil
	}
	buffer, err := readBytes(r.in, buffer, size)
	r.fail(err)
	r.sum.Write(buffer)
	r.offset += int64(len(buffer))
	return buffer
}

// fields reads a run of fixed-size fields, valid until the next read.
func (r *snapshotReader) fields(size int) wire.Decoder {
	r.scratch = r.read(r.scratch, size)
	return wire.NewDecoder(r.scratch)
}

func (r *snapshotReader) int32() int32 {
	d := r.fields(4)
	return d.Int32()
}

func (r *snapshotReader) int64() int64 {
	d := r.fields(8)
	return d.Int64()
}

func (r *snapshotReader) buffer() []byte {
	if size := r.int32(); size != -1 {
		return r.read([]byte{}, int(size))
	}
	return nil
}

func (r *snapshotReader) text() string {
	size := r.int32()
	if size == -1 {
		return ""
	}
	r.scratch = r.read(r.scratch, int(size))
	return string(r.scratch)
}

func (r *snapshotReader) header() {
	d := r.fields(fileHeaderBytes)
	r.fail(checkHeader(d.Rest(), snapshotMagic))
}

// fileHeaderBytes covers the magic, the version and an unused id.
const fileHeaderBytes = 16

func checkHeader(header []byte, magic string) error {
	if len(header) < fileHeaderBytes || string(header[:len(magic)]) != magic {
		return fmt.Errorf("the file does not begin with a %s header", magic)
	}
	if version := binary.BigEndian.Uint32(header[len(magic):]); version != formatVersion {
		return fmt.Errorf("the file has format version %d, and this build reads version %d", version, formatVersion)
	}
	return nil
}

func (r *snapshotReader) sessions(visit func(Session) error) {
	for count := r.int32(); count > 0 && r.beginRecord(); count-- {
		if session := (Session{ID: r.int64(), TimeoutMs: r.int32()}); r.err == nil {
			r.fail(visit(session))
		}
	}
}

func (r *snapshotReader) aclTable() map[int64][]wire.ACL {
	table := map[int64][]wire.ACL{openACLKey: wire.OpenACL()}
	for count := r.int32(); count > 0 && r.beginRecord(); count-- {
		key, list := r.int64(), []wire.ACL{}
		for entries := r.int32(); entries > 0 && r.err == nil; entries-- {
			list = append(list, wire.ACL{Perms: r.int32(), Scheme: r.text(), ID: r.text()})
		}
		table[key] = list
	}
	return table
}

func (r *snapshotReader) nodes(acls map[int64][]wire.ACL, visit func(Node) error) {
	const fixedBytes = 7*8 + 3*4
	for r.beginRecord() {
		path := r.text()
		switch path {
		case endMark:
			return
		case "":
			path = "/"
		}
		data := r.buffer()
		d := r.fields(fixedBytes)
		node := Node{
			Path: path, Data: data, ACL: acls[d.Int64()],
			Czxid: d.Int64(), Mzxid: d.Int64(), Ctime: d.Int64(), Mtime: d.Int64(),
			Version: d.Int32(), Creates: d.Int32(), Aversion: d.Int32(),
			Owner: Owner(d.Int64()), Pzxid: d.Int64(),
		}
		if r.err == nil {
			r.fail(visit(node))
		}
	}
}

func (r *snapshotReader) seal() {
	r.beginRecord()
	if sum := int64(r.sum.Sum32()); r.int64() != sum || r.text() != endMark {
		r.fail(errors.New("the checksum of all that precedes this offset does not match"))
	}
}

// trailers checks the seals of the tree digest and of the last zxid. Each of the
// two is optional, and neither value is used: ZooKeeper itself writes digests
// that do not match, and takes the zxid from the file's name.
func (r *snapshotReader) trailers() {
	// The trailers have no tags, but only that of the last zxid is this short.
	const lastZxidTrailerBytes = 8 + 8 + 4 + len(endMark)
	if r.hasMoreThan(lastZxidTrailerBytes) {
		const numericDigest = 2
		if zxid, version := r.int64(), r.int32(); version < numericDigest && (zxid != 0 || version != 0) {
			r.text()
		} else {
			r.int64()
		}
		r.seal()
	}
	if r.hasMoreThan(0) {
		r.int64()
		r.seal()
	}
	if r.hasMoreThan(0) {
		r.fail(errors.New("bytes follow the snapshot's last checksum"))
	}
}

func (r *snapshotReader) hasMoreThan(byteCount int) bool {
	if !r.beginRecord() {
		return false
	}
	_, err := r.in.Peek(byteCount + 1)
	if !errors.Is(err, io.EOF) {
		r.fail(err)
	}
	return err == nil
}
