package fsm

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"

	"zabd/fsm/internal/varint"
	"zabd/netio/wire"
	"zabd/wal/batch"
)

// A snapshot is a set of records. A znode's key is its path, so parents sort
// before their children. A session's key is sessionKeyTag and its id.
// docs/format-transactions.md gives the values.
const (
	recordVersion   = 1
	sessionKeyTag   = 's'
	sessionKeyBytes = 9
)

// Record is one record of a snapshot. Exactly one of its fields is set.
type Record struct {
	Node    *Node
	Session *Session
}

// DecodeRecord reads a record that a Capture emitted. The result may point
// into value.
func DecodeRecord(key, value []byte) (Record, error) {
	if isSessionKey(key) {
		session, err := decodeSession(key, value)
		if err != nil {
			return Record{}, err
		}
		return Record{Session: &session}, nil
	}
	var c contents
	if err := cmp.Or(c.decode(key, value), checkRecordPath(key)); err != nil {
		return Record{}, err
	}
	n := c.export(string(key))
	return Record{Node: &n}, nil
}

func (c *contents) appendRecord(out []byte) []byte {
	out = append(out, recordVersion, byte(c.kind))
	out = binary.AppendUvarint(out, uint64(c.czxid))
	out = binary.AppendUvarint(out, uint64(c.mzxid-c.czxid))
	out = binary.AppendUvarint(out, uint64(c.pzxid-c.czxid))
	out = binary.AppendVarint(out, c.ctime)
	out = binary.AppendVarint(out, c.mtime-c.ctime)
	out = binary.AppendVarint(out, int64(c.version))
	out = binary.AppendVarint(out, int64(c.aversion))
	out = binary.AppendVarint(out, c.creates)
	out = binary.AppendVarint(out, c.tenure)
	acl := c.acl
	if bytes.Equal(acl, openACL) {
		acl = nil
	}
	return varint.AppendBytes(varint.AppendBytes(out, acl), c.data)
}

func (c *contents) decode(key, value []byte) error {
	d := varint.NewDecoder(value)
	version := d.Byte()
	c.kind, c.czxid = NodeKind(d.Byte()), batch.Zxid(d.Uint())
	c.mzxid, c.pzxid = c.czxid+batch.Zxid(d.Uint()), c.czxid+batch.Zxid(d.Uint())
	c.ctime = d.Int()
	c.mtime, c.version, c.aversion = c.ctime+d.Int(), int32(d.Int()), int32(d.Int())
	c.creates, c.tenure, c.acl, c.data = d.Int(), d.Int(), d.Bytes(), d.Bytes()
	if c.acl == nil {
		c.acl = openACL
	} else if list := wire.NewDecoder(c.acl); len(cutACL(&list)) != len(c.acl) || list.Failed() {
		d.Fail()
	}
	if err := checkRecord(key, version, &d); err != nil {
		return err
	}
	return c.check(key)
}

// check refuses contents that no history could have made.
func (c *contents) check(path []byte) error {
	if c.kind > TTL || c.creates < 0 || (c.tenure != 0) != (c.kind == Ephemeral || c.kind == TTL) {
		return fmt.Errorf("znode %.200q has an impossible kind, owner, TTL or counter", path)
	}
	return nil
}

func checkRecordPath(path []byte) error {
	if !validPath(path) {
		return fmt.Errorf("%.200q is not a valid path", path)
	}
	return nil
}

func checkRecord(key []byte, version byte, d *varint.Decoder) error {
	if version != recordVersion {
		return fmt.Errorf("record %.200q has format version %d, and this build reads version %d", key, version, recordVersion)
	}
	if d.Failed() || d.Len() > 0 {
		return fmt.Errorf("record %.200q is malformed", key)
	}
	return nil
}

func isSessionKey(key []byte) bool { return len(key) == sessionKeyBytes && key[0] == sessionKeyTag }

func appendSessionKey(out []byte, id int64) []byte {
	return wire.AppendInt64(append(out, sessionKeyTag), id)
}

func (session *Session) appendRecord(out []byte) []byte {
	out = wire.AppendBool(append(out, recordVersion), session.Closing)
	out = binary.AppendVarint(out, int64(session.TimeoutMs))
	return varint.AppendBytes(binary.AppendUvarint(out, uint64(session.Attached)), session.Password)
}

func decodeSession(key, value []byte) (Session, error) {
	d := varint.NewDecoder(value)
	version := d.Byte()
	session := Session{
		ID: int64(binary.BigEndian.Uint64(key[1:])), Closing: d.Byte() != 0,
		TimeoutMs: int32(d.Int()), Attached: batch.Zxid(d.Uint()), Password: bytes.Clone(d.Bytes()),
	}
	return session, checkRecord(key, version, &d)
}
